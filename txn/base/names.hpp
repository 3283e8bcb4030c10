// The names that canny keeps for itself on a target.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace canny {

constexpr std::string_view lock_name = ".canny-lock";

// Twelve random hexadecimal digits.
std::string new_transaction_id();
std::string transaction_id_from(uint64_t random);

// `.canny-<id>`, the directory that holds the manifest.
std::string manifest_directory_name(std::string_view id);

// `.canny-<id>-<number>`: an entry on its way in or out.
std::string slot_name(std::string_view id, uint64_t number);

// `.canny-<id>-trash`: an entry removed where there was no room for a manifest.
std::string trash_name(std::string_view id);

// The transaction that a manifest directory, slot or trash name belongs to.
std::optional<std::string_view> transaction_of(std::string_view name);

bool is_slot_of(std::string_view name, std::string_view id);

// True for the names above. A user's own `.canny-notes` is not one of them.
bool is_hidden(std::string_view name);

// True for what canny makes in a scratch directory: `canny-<id>`, and the mount point `canny-view-<id>`.
bool is_scratch_name(std::string_view name);

// True for one path component that stays inside its directory.
bool is_plain_name(std::string_view name);

}  // namespace canny
