#include "stagers/directory/seeded_entry.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>

#include "stagers/directory/attribute_feed.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/log.hpp"
#include "txn/shared/foreign_group.hpp"

namespace canny::directory {

bool SeededEntry::is_same_inode(const File& entry, const Attributes& now) const {
  if (now.type() != attributes.type()) return false;
  const uint64_t found = generation == 0 ? 0 : generation_of(entry);
  return found == 0 || found == generation;
}

ContentChange SeededEntry::compare(const File& file, uint64_t new_size, const ForEach& for_each) const {
  // No bytes tell `>file` from `>>file` then, and two results must not be merged as appends.
  if (is_incomplete || (size == 0 && new_size > 0)) return ContentChange::rewritten;
  std::atomic<bool> differs = new_size < size;
  for_each_chunk(size, for_each, [&](uint64_t chunk, uint64_t offset, std::span<char> buffer) {
    if (differs || (hashes[chunk] == 0 && !file.first_data_extent({offset, buffer.size()}))) return;
    if (file.read(offset, buffer) != buffer.size() || hash_of(buffer) != hashes[chunk]) differs = true;
  });
  if (differs) return ContentChange::rewritten;
  return new_size == size ? ContentChange::none : ContentChange::appended;
}

AttributeChange SeededEntry::take_change(const Attributes& now, Xattrs new_xattrs) {
  AttributeChange change = difference(attributes, xattrs, now, new_xattrs);
  attributes = now;
  xattrs = std::move(new_xattrs);
  if (change.gid) has_foreign_group = false;
  if (has_foreign_group) narrow_for_foreign_group(change);
  if (!is_foreign) return change;
  const size_t acls =
      std::erase_if(change.xattrs, [](const auto& each) { return !each.first.starts_with("user."); });
  if (change.permissions || change.uid || change.gid || acls > 0) {
    static std::once_flag once;
    std::call_once(once,
                   [] { log::warning("an entry that is not yours keeps its own mode, group and ACLs"); });
  }
  return {.xattrs = std::move(change.xattrs)};
}

// A file handle contains the inode's generation number. But a FUSE client makes up a new handle whenever it
// has forgotten an inode, and overlayfs has none. The time of birth then serves, if the file system has that.
uint64_t generation_of(const File& entry) {
  constexpr long fuse_magic = 0x6573'5546;
  const activity::WatchedCall call;
  alignas(file_handle) std::array<char, sizeof(file_handle) + MAX_HANDLE_SZ> bytes{};
  auto* handle = reinterpret_cast<file_handle*>(bytes.data());
  handle->handle_bytes = MAX_HANDLE_SZ;
  int mount = 0;
  struct statfs file_system {};
  if (::fstatfs(entry.fd(), &file_system) != 0) return 0;
  if (file_system.f_type != fuse_magic &&
      ::name_to_handle_at(entry.fd(), "", handle, &mount, AT_EMPTY_PATH) == 0)
    return hash_of(bytes);
  struct statx status {};
  if (::statx(entry.fd(), "", AT_EMPTY_PATH, STATX_BTIME, &status) != 0 ||
      (status.stx_mask & STATX_BTIME) == 0)
    return 0;
  return static_cast<uint64_t>(status.stx_btime.tv_sec) * 1'000'000'000 + status.stx_btime.tv_nsec;
}

uint64_t hash_of(std::span<const char> bytes) {
  return is_all_zero(bytes) ? 0 : std::max<uint64_t>(XXH3_64bits(bytes.data(), bytes.size()), 1);
}

bool is_all_zero(std::span<const char> bytes) {
  return bytes.empty() ||
         (bytes[0] == 0 && std::memcmp(bytes.data(), bytes.subspan(1).data(), bytes.size() - 1) == 0);
}

uint64_t chunk_count(uint64_t size) { return (size + tuning::seed_chunk_size - 1) / tuning::seed_chunk_size; }

void for_each_chunk(uint64_t size, const ForEach& for_each,
                    const std::function<void(uint64_t, uint64_t, std::span<char>)>& task) {
  constexpr uint64_t per_task = tuning::seed_chunks_per_task;
  const uint64_t chunks = chunk_count(size);
  for_each((chunks + per_task - 1) / per_task, [&](size_t part) {
    const auto buffer = std::make_unique_for_overwrite<char[]>(std::min(size, tuning::seed_chunk_size));
    for (uint64_t chunk = part * per_task; chunk < std::min(chunks, (part + 1) * per_task); ++chunk) {
      const uint64_t offset = chunk * tuning::seed_chunk_size;
      task(chunk, offset, {buffer.get(), std::min(tuning::seed_chunk_size, size - offset)});
    }
  });
}

}  // namespace canny::directory
