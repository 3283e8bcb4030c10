// Where a transaction that spans several nodes keeps things. All are slots, so a rollback deletes them.
#pragma once

#include <charconv>

#include "txn/base/basics.hpp"
#include "txn/base/names.hpp"

namespace canny {

// Numbers the parts of a transaction, from 1. A part is what one node does in one step of the job.
using PartNumber = uint32_t;

// In the target's root. No output has these numbers, since the tree's ids begin above them.
inline std::string rolls_name(std::string_view id) { return slot_name(id, no_node); }
inline std::string stage_name(std::string_view id) { return slot_name(id, root_node); }

// Each part has a range of slot numbers, so that no two nodes ever make the same name.
constexpr uint64_t first_slot_of(PartNumber part) { return uint64_t{part} << 32U; }

// The part that made an entry, or 0.
inline PartNumber part_of_slot(std::string_view name, std::string_view id) {
  uint64_t number = 0;
  if (is_slot_of(name, id)) std::from_chars(name.begin() + name.rfind('-') + 1, name.end(), number);
  return static_cast<PartNumber>(number >> 32U);
}

}  // namespace canny
