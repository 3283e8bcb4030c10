// The plan, which lists what a commit does to the target.
//
// Each location in a plan is one name in one directory, and that directory is another entry of the same plan.
// So a plan contains no paths, stays correct while directories move, and cannot name anything outside the
// target.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/api/transaction_options.hpp"
#include "txn/base/attributes.hpp"
#include "txn/base/basics.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// This is an index into Plan::entries. Entry 0 is the target itself.
using EntryIndex = uint32_t;

struct EntryLocation {
  EntryIndex directory = 0;
  std::string name;  // This is empty if the location is not used.

  auto operator<=>(const EntryLocation&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

// The numeric values are stored in the manifest, so their order must not change.
enum class PlanAction : uint8_t {
  keep,     // The old entry stays at `from`. The commit may still patch it or set its attributes.
  staged,   // The new entry is at `from` inside a staged directory, and is published with that directory.
  add,      // The new entry is renamed from `slot` to `to`.
  move,     // The old entry is renamed from `from` to `slot`, and then to `to`.
  link,     // A hard link to the entry `source` is created at `slot`, and is then renamed to `to`.
  remove,   // The old entry is renamed from `from` to `slot`, and the slot is then deleted.
  replace,  // This is like `remove`, but the slot is a hard link, so the name `from` is never missing.
  remove_with_parent,  // The old entry is at `from`, inside a directory that is removed.
  discard,             // The entry at `slot` is not published, but only deleted.
};

// A patch changes an old file in place, so that the file keeps its inode number.
struct Patch {
  // This staged file holds the written bytes at their own offsets. It may be unused if no bytes were written.
  EntryLocation data;
  std::vector<Extent> written;
  std::vector<Extent> erased;  // These extents become holes.
  uint64_t size = 0;           // This is the file's size after the patch.
  bool is_append = false;      // The patch only adds bytes, at whatever offset the file ends at the commit.

  // The check fills in the remaining fields.
  // An append moves by this many bytes if the file's size has changed since the job saw it. The value is
  // added to each offset and to the size, modulo 2^64.
  uint64_t shift = 0;
  uint64_t old_size = 0;
  // The patch overwrites or cuts off these extents. Their bytes are in an undo file in the manifest's
  // directory.
  std::vector<Extent> saved;
  // The undo file was created long enough for all of `saved`. So if it is shorter, an undo has already
  // restored the missing end.
  bool is_undo_sized = false;
};

struct FileTimes {
  Timestamp modified;
  Timestamp changed;

  bool operator==(const FileTimes&) const = default;
};

// This records how a commit and its undo changed the times of an old file.
struct TimeChange {
  uint64_t inode_number = 0;
  FileTimes before;
  FileTimes after;
};

// Few entries need these fields, so they are allocated on first use.
struct EntryDetails {
  // These are the attributes of an old entry as the job saw them. The check compares them with the target.
  std::optional<Attributes> expected;
  AttributeChange new_attributes;  // The commit sets these attributes.
  std::optional<Patch> patch;

  // The check fills in the next four fields.
  AttributeChange undo_attributes;  // An undo sets these attributes.
  // A directory whose mode denies access to its owner has this mode while the commit works in it.
  std::optional<uint32_t> temporary_permissions;
  // These are the inode number and times of an old file at the check. Only an undo finds out `after`.
  std::optional<TimeChange> checked_times;
  // A new directory that takes an old entry's name lists a few of the names in it here. Recovery recognizes
  // the directory by these names.
  std::vector<std::string> sample_names;

  // The `expected` attributes may have come from the client's cache, and the job has used none of the file's
  // bytes.
  bool expected_may_be_stale = false;

  // The check fills in the last two fields for a conflict copy. See txn/publish/conflict_copies.hpp.
  std::string wanted_name;  // The job gave this name to the entry, and `to` is beside it.
  // This `link` is no hard link, but a new file with the bytes that this patch would have written.
  std::optional<Patch> excerpt;

  // With --keep-old, the check notes here the attributes of each entry that will have a real name.
  std::optional<Attributes> before_commit;
};

// One file, directory or link that a commit changes, or a directory on the way to one.
struct PlanEntry {
  PlanAction action = PlanAction::keep;
  uint32_t type = 0;  // This is the file type, as in st_mode.
  EntryLocation from;
  EntryLocation slot;
  EntryLocation to;
  EntryIndex source = 0;  // Only the action `link` uses this.
  // The removal includes everything below the entry, also entries that the plan does not list.
  bool is_recursive = false;
  // The job only appended to this new file. So the file can be appended to a conflicting file of the same
  // name.
  bool is_append_only = false;
  std::unique_ptr<EntryDetails> details;

  // Allocates `details` if it is null.
  EntryDetails& mutable_details() {
    if (!details) details = std::make_unique<EntryDetails>();
    return *details;
  }
  [[nodiscard]] const Patch* patch() const { return details && details->patch ? &*details->patch : nullptr; }
  [[nodiscard]] bool is_conflict_copy() const { return details && !details->wanted_name.empty(); }
  [[nodiscard]] bool is_excerpt() const { return details && details->excerpt; }
  [[nodiscard]] bool has_attributes() const { return details && !details->new_attributes.empty(); }
  [[nodiscard]] bool is_directory() const { return type == S_IFDIR; }
  // Returns true if the attach phase renames the entry from `slot` to `to`.
  [[nodiscard]] bool gets_new_name() const {
    return action == PlanAction::add || action == PlanAction::move || action == PlanAction::link;
  }
  // Returns true if the detach phase takes the entry from `from` to `slot`.
  [[nodiscard]] bool leaves_old_name() const {
    return action == PlanAction::move || action == PlanAction::remove || action == PlanAction::replace;
  }
  // Returns true if the entry's slot holds an old version once the commit is done.
  [[nodiscard]] bool is_old_version() const {
    return action == PlanAction::remove || action == PlanAction::replace;
  }
  // Returns true if the clean phase deletes the entry's slot, or keeps it as an old version.
  [[nodiscard]] bool is_deleted() const { return is_old_version() || action == PlanAction::discard; }
  // Returns where the entry is before the commit.
  [[nodiscard]] const EntryLocation& initial_location() const { return from.name.empty() ? slot : from; }
  // Returns where the entry is after the commit. For an entry that is deleted, it returns where the entry
  // was.
  [[nodiscard]] const EntryLocation& final_location() const {
    return to.name.empty() ? initial_location() : to;
  }
};

// Returns the value of Plan::last_close_order for a close of which only the time is known.
constexpr uint64_t close_order_at(Timestamp time) {
  return static_cast<uint64_t>(time.seconds) * 1'000'000'000 + time.nanoseconds;
}

struct DirectoryTime {
  EntryIndex directory = 0;
  Timestamp modified;
};

struct Plan {
  std::vector<PlanEntry> entries;
  EntryIndex last_closed_file = 0;  // This is the file that the job closed last, or 0. It is published last.
  uint64_t next_slot = 0;           // This slot number and all higher ones are unused.
  // Of the branches of one transaction, that with the highest value has the file that the job closed last.
  uint64_t last_close_order = 0;
  // The plan of a move's source has no steps. If this is true, its clean phase removes the entries that the
  // branch's changes list. See txn/publish/moved_sources.hpp.
  bool removes_moved_sources = false;
  // If this is not 0, the clean phase keeps the old versions until this time, in seconds since 1970.
  int64_t keep_until = 0;
  // The old directories had these times before the transaction made slots in them. Only `canny undo` uses
  // them.
  std::vector<DirectoryTime> old_directory_times;
  // This is the plan of `canny undo`, which also removes the read-only trees that a job has made.
  bool is_undo = false;
  // These say what the commit leaves out because of conflicts, so that a recovery can report that too. See
  // CommitReport.
  std::vector<Problem> skipped;
  std::vector<std::string> unpublished;
  // The commit records checksums even if the transaction began without them.
  bool adds_checksums = false;

  // A commit to an object store settles each conflict when it meets it, so its recovery needs this value.
  OnConflict on_conflict = OnConflict::fail;
  // It leaves out what the store cannot hold only if the user has said `theirs` to `canny commit`. A job's
  // own value was chosen before anybody knew of such an output.
  bool leaves_out_refused = false;
  // Once such a commit has published everything, this gives the paths of its conflict copies.
  std::map<std::string, std::string> conflict_paths;

  [[nodiscard]] Plan clone() const;
  // Returns for each entry how many entries satisfy `counts`, among the entry itself and its ancestors below
  // the target. `location_of` selects whether these are the ancestors before or after the commit.
  [[nodiscard]] std::vector<uint32_t> depths(const EntryLocation& (PlanEntry::*location_of)() const,
                                             const std::function<bool(const PlanEntry&)>& counts) const;

  // Returns the indices of all entries, in such an order that each directory comes before what it contains.
  [[nodiscard]] std::vector<EntryIndex> top_down(const EntryLocation& (PlanEntry::*location_of)()
                                                     const) const;
  // Returns for each entry whether it has a real name once the commit is done.
  [[nodiscard]] std::vector<bool> remaining() const;

  // Returns a path for messages. The path is relative to the target, and uses the final location of each
  // directory.
  [[nodiscard]] std::string path_of(const EntryLocation& location) const;
  [[nodiscard]] std::string path_of(EntryIndex index) const {
    return path_of(entries[index].final_location());
  }

  // Throws an Error unless all names are plain names, all slots belong to the transaction `id`, and no
  // directory contains itself.
  void validate(std::string_view id) const;
};

}  // namespace canny
