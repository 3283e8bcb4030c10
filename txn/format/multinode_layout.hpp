// The names that a transaction on several nodes uses on the target. doc/multinode-protocol.md describes them.
// Both top-level names are slots, so a rollback deletes them like any other slot.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "txn/base/basics.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// The parts of a transaction are numbered from 1. A part is what one node writes in one job step.
using PartNumber = uint32_t;

// These two directories are in the target's root. No output uses their slot numbers, because the ids of
// outputs start above them.
inline std::string rendezvous_root_name(std::string_view id) { return slot_name(id, no_inode); }
inline std::string shared_directory_name(std::string_view id) { return slot_name(id, root_inode); }

// Each part has its own range of slot numbers, so that two nodes never create the same name.
constexpr uint64_t first_slot_of(PartNumber part) { return uint64_t{part} << 32U; }

// Returns the part that created a slot. Returns 0 if the name is not a slot of one of the transaction's
// parts.
inline PartNumber part_of_slot(std::string_view name, std::string_view id) {
  uint64_t number = 0;
  if (is_slot_of(name, id)) std::from_chars(name.begin() + name.rfind('-') + 1, name.end(), number);
  return static_cast<PartNumber>(number >> 32U);
}

// These are the entries in the rendezvous directory of one job step.
namespace rendezvous {
// This directory holds the step coordinator's heartbeat.
inline const std::string coordinator_heartbeat_directory = "lead";
// This directory holds one heartbeat for each node.
inline const std::string node_heartbeat_directory = "marks";
// This file is a snapshot of the coordinator's changes so far. It exists only if each node has its own view.
inline const std::string base_snapshot_file = "base";
// This directory holds one log for each part, which says what the part stages and where.
inline const std::string part_log_directory = "logs";
// This directory holds a snapshot of the changes of each part that has ended.
inline const std::string part_snapshot_directory = "trees";
// If a part has changed direct files, that directory also has this file. Each path in it ends with a NUL.
inline std::string direct_paths_file(PartNumber part) { return std::to_string(part) + ".direct"; }

// Opens a subdirectory, even if this client has cached that it does not exist. Returns nothing if the
// subdirectory does not exist yet.
std::optional<Directory> find_uncached(const Directory& parent, const std::string& name);
std::string read_file(const Directory& directory, const std::string& name);
// Syncs the file's bytes, but not its name. Another node relies on the file only after a later heartbeat has
// told it that the file is complete.
void write_file(const Directory& directory, const std::string& name, std::string_view bytes);
}  // namespace rendezvous

}  // namespace canny
