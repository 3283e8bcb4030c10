// The edits with which the check adapts a plan to the changes of other processes. Each edit leaves a valid
// plan, and none touches the target.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "txn/format/plan.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// Cancels an entry's change. An old entry stays as it is, and a staged entry is discarded.
void cancel_change(Plan& plan, EntryIndex index);

// Gives an old entry a removal step of its own. The check needs this when the entry was to be removed with
// its parent but the parent stays, or when a file that was to be replaced has become a directory.
void remove_separately(Plan& plan, std::string_view transaction, EntryIndex index);

// Adds the removal of an entry that another process has created under the new name of the entry `index`.
void remove_conflicting_entry(Plan& plan, std::string_view transaction, EntryIndex index,
                              uint32_t existing_type);

// This describes a new directory whose name another process has given to a directory of its own.
struct DirectoryMerge {
  EntryIndex directory = 0;
  std::vector<DirectoryItem> entries;  // This is the listing of the new directory's staged copy.
  bool takes_attributes = false;       // The commit sets the planned attributes on the existing directory.
};

// Plans to move the entries of each new directory, one by one, into the existing directory.
void merge_directories(Plan& plan, std::string_view transaction, const std::vector<DirectoryMerge>& merges);

// Plans to append the `size` bytes of a new file to the file of the same name that another process has
// created.
void merge_by_appending(Plan& plan, EntryIndex index, uint64_t size);

// Adds an entry that publishes the written bytes of a patch as a new file at `to`, and returns its index. The
// change that the patch belonged to must have been cancelled.
EntryIndex add_excerpt(Plan& plan, std::string_view transaction, Patch patch, const EntryLocation& to);

}  // namespace canny
