// The ways in which a plan is changed to fit what others have done. Each leaves a valid plan.
#pragma once

#include "txn/format/plan.hpp"

namespace canny {

// The entry's change is given up: what is old stays, and what is staged is discarded.
void drop_change(Plan& plan, EntryIndex index);

// An entry that was to go with its directory goes by itself, since that stays.
void uncover(Plan& plan, std::string_view transaction, EntryIndex index);

// Removes what somebody else has put in an arrival's way.
void clear_way(Plan& plan, std::string_view transaction, EntryIndex arrival, uint32_t occupants_type);

struct Merge {
  EntryIndex directory = 0;
  std::vector<DirectoryItem> entries;  // of its staged copy
  bool takes_attributes = false;
};

// Each new directory's entries go one by one into the directory that somebody else has made.
void merge_directories(Plan& plan, std::string_view transaction, const std::vector<Merge>& merges);

// A new file's bytes are appended to the one that somebody else has made.
void merge_by_appending(Plan& plan, EntryIndex index, uint64_t size);

}  // namespace canny
