// Where a transaction that spans several nodes keeps things. All are slots, so a rollback deletes them.
#pragma once

#include <charconv>

#include "txn/base/basics.hpp"
#include "txn/base/names.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// Numbers the parts of a transaction, from 1. A part is what one node does in one step of the job.
using PartNumber = uint32_t;

// In the target's root. No output has these numbers, since the tree's ids begin above them.
inline std::string rendezvous_root_name(std::string_view id) { return slot_name(id, no_inode); }
inline std::string shared_directory_name(std::string_view id) { return slot_name(id, root_inode); }

// Each part has a range of slot numbers, so that no two nodes ever make the same name.
constexpr uint64_t first_slot_of(PartNumber part) { return uint64_t{part} << 32U; }

// The part that made an entry, or 0.
inline PartNumber part_of_slot(std::string_view name, std::string_view id) {
  uint64_t number = 0;
  if (is_slot_of(name, id)) std::from_chars(name.begin() + name.rfind('-') + 1, name.end(), number);
  return static_cast<PartNumber>(number >> 32U);
}

namespace rendezvous {
inline const std::string lead = "lead";    // the coordinator's board
inline const std::string marks = "marks";  // the parts' board
inline const std::string base = "base";    // the coordinator's changes so far, if each node has a view
inline const std::string logs = "logs";    // where each part stages, and what
inline const std::string trees = "trees";  // the changes of each part that has ended

// Nothing if it is not there yet, whatever this client remembers.
std::optional<Directory> find_uncached(const Directory& parent, const std::string& name);
std::string read_file(const Directory& directory, const std::string& name);
// Syncs the bytes but not the name: a mark that follows vouches for them to another node.
void write_file(const Directory& directory, const std::string& name, std::string_view bytes);
}  // namespace rendezvous

}  // namespace canny
