// The kernel's FUSE protocol, for the few places that read or change its messages without libfuse.
#pragma once

#include <linux/fuse.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>

namespace canny::view::wire {

// These flags are newer than the oldest kernel headers that canny builds with.
constexpr uint32_t init_cache_symlinks = 1U << 23U;      // FUSE_CACHE_SYMLINKS
constexpr uint32_t init_handle_killpriv_v2 = 1U << 28U;  // FUSE_HANDLE_KILLPRIV_V2
constexpr uint32_t write_kill_suidgid = 1U << 2U;        // FUSE_WRITE_KILL_SUIDGID
constexpr uint32_t setattr_kill_suidgid = 1U << 11U;     // FATTR_KILL_SUIDGID

// Copies a structure out of a message. Any bytes beyond the end of the message are zero.
template <class Struct>
Struct struct_at(std::span<const char> message, size_t offset) {
  Struct value{};
  if (offset < message.size())
    std::memcpy(&value, &message[offset], std::min(sizeof value, message.size() - offset));
  return value;
}

}  // namespace canny::view::wire
