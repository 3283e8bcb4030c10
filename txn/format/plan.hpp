// What a commit does to the target. Each step names one entry in one directory, and each directory is an
// entry of the same plan. So a plan holds no paths, stays right while directories move, and cannot
// name anything outside the target.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// An index into Plan::entries. The first entry is the target itself.
using EntryIndex = uint32_t;

struct EntryLocation {
  EntryIndex directory = 0;
  std::string name;  // empty if the spot is not used

  auto operator<=>(const EntryLocation&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

enum class Action : uint8_t {
  keep,     // exists at `from` and stays there
  staged,   // lies at `from`, inside a staged directory
  add,      // slot → to
  move,     // from → slot → to
  link,     // the entry `source` gets a new name: slot → to
  remove,   // from → slot, which is then deleted
  replace,  // as remove, but linked to its slot, so that the name is never missing
  covered,  // lies at `from`, inside a directory that is removed
  discard,  // a slot that is only deleted
};

// Changes to a file that keeps its inode.
struct Patch {
  EntryLocation data;  // a staged file with the written bytes at their own offsets; unused if there are none
  std::vector<Extent> written;
  std::vector<Extent> erased;
  uint64_t size = 0;
  bool is_append = false;  // only adds to the end, wherever that is by now

  // Found by the check.
  uint64_t shift = 0;  // added to each offset and to the size, modulo 2^64
  uint64_t old_size = 0;
  std::vector<Extent> saved;  // what the patch destroys; the bytes are in the manifest's directory
  bool is_undo_sized =
      false;  // the saved file is made as long as `saved`, so what it lacks has been restored
};

struct FileTimes {
  Timestamp modified;
  Timestamp changed;

  bool operator==(const FileTimes&) const = default;
};

// What a commit and its undoing did to the times of an old file.
struct TimeChange {
  uint64_t inode_number = 0;
  FileTimes before;
  FileTimes after;
};

struct EntryDetails {
  std::optional<Attributes> seen;  // an existing entry as the job saw it
  AttributeChange set;
  std::optional<Patch> patch;

  // Found by the check.
  AttributeChange restore;
  std::optional<uint32_t> widened;    // a directory's mode while the commit works in it
  std::optional<TimeChange> checked;  // of a file; only the undoing knows `after`

  // Of a new directory that takes an old entry's name: a few of the names in it, by which it is recognized.
  std::vector<std::string> sample_names;

  // `seen` may have come from the client's cache, and the job has used none of the file's bytes.
  bool seen_is_cached = false;
};

struct Entry {
  Action action = Action::keep;
  uint32_t type = 0;
  EntryLocation from;
  EntryLocation slot;
  EntryLocation to;
  EntryIndex source = 0;
  bool unseen = false;      // remove: whatever lies below goes too
  bool appendable = false;  // a new file that was only appended to, so it merges with another of its name
  std::unique_ptr<EntryDetails> details;

  EntryDetails& detail() {
    if (!details) details = std::make_unique<EntryDetails>();
    return *details;
  }
  [[nodiscard]] const Patch* patch() const { return details && details->patch ? &*details->patch : nullptr; }
  [[nodiscard]] bool has_attributes() const { return details && !details->set.empty(); }
  [[nodiscard]] bool is_directory() const { return type == S_IFDIR; }
  [[nodiscard]] bool arrives() const {
    return action == Action::add || action == Action::move || action == Action::link;
  }
  [[nodiscard]] bool departs() const {
    return action == Action::move || action == Action::remove || action == Action::replace;
  }
  [[nodiscard]] bool is_deleted() const {
    return action == Action::remove || action == Action::replace || action == Action::discard;
  }
  // Where it is before the commit.
  [[nodiscard]] const EntryLocation& start() const { return from.name.empty() ? slot : from; }
  // Where it is after the commit; or, if it goes, where it was.
  [[nodiscard]] const EntryLocation& home() const {
    return !to.name.empty() ? to : !from.name.empty() ? from : slot;
  }
};

struct Plan {
  std::vector<Entry> entries;
  EntryIndex last = 0;     // the file that the job closed last, or 0
  uint64_t next_slot = 0;  // this number and all above it are unused

  [[nodiscard]] Plan clone() const;
  // For each entry, how many of it and its ancestors count, going up by `location_of`.
  [[nodiscard]] std::vector<uint32_t> depths(const EntryLocation& (Entry::*location_of)() const,
                                             const std::function<bool(const Entry&)>& counts) const;

  // For messages: relative to the target, by each entry's home.
  [[nodiscard]] std::string path_of(const EntryLocation& location) const;
  [[nodiscard]] std::string path_of(EntryIndex index) const { return path_of(entries[index].home()); }

  // Throws an Error unless all names are plain, all slots are this transaction's, and nothing contains
  // itself.
  void validate(std::string_view id) const;
};

}  // namespace canny
