// What the undo of one target remembers from one interval to the next: its conflicts, its changes, and the
// attributes that directories get at the end.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "stagers/undo/undo.hpp"

namespace canny {

// These are the reasons of conflicts.
inline const std::string changed_since = "has been changed since the commit";
inline const std::string added_since = "has been made since the commit";
inline const std::string removed_since = "has been removed since the commit";
inline const std::string may_have_changed =
    "may have changed, and the target was too full for a record of it";

class UndoState {
 public:
  UndoState(const UndoOptions& undo_options, Workspace& undo_workspace)
      : options(undo_options), workspace(undo_workspace) {}

  const UndoOptions& options;
  Workspace& workspace;

  // Looks up and pins an entry, and shows a directory with the mode that it will end with. `directory` may be
  // no_inode.
  [[nodiscard]] std::optional<InodeInfo> find(InodeId directory, const std::string& name);
  [[nodiscard]] InodeInfo with_final_mode(InodeInfo info) const;

  // Returns true if the entry is as the commit published it. A directory's own entries do not count.
  [[nodiscard]] bool is_as_published(const InodeInfo& now, const PublishedEntry* published,
                                     const KeptInterval& interval) const;
  // The undo of a later interval changes this entry, or has taken it from a kept directory.
  void distrust_change_time(InodeId id) { distrusted_.insert(id); }

  // The undo of a later interval has written to this file, whose mtime only its owner can set back.
  void distrust_modification_time(InodeId id) { untimed_.insert(id); }

  // Handles a conflict as --on-conflict says. Returns true if the undo is to overwrite the other change, and
  // false if it must leave the path alone. `remedy` says which values can settle the conflict.
  bool may_overwrite(const std::string& path, const std::string& reason,
                     ConflictRemedy remedy = ConflictRemedy::any);
  void note_conflict_copy(const std::string& path, ConflictCopy copy);
  void note_change(const std::string& path, OutputKind kind, const Attributes& attributes);

  // These make the user's own directories writable for as long as they need to be.
  void rename(InodeId directory, const std::string& name, InodeId new_directory, const std::string& new_name);
  void remove(InodeId directory, const std::string& name, const InodeInfo& entry);
  void remove_tree(InodeId directory, const std::string& name, const InodeInfo& entry);
  void set_attributes(InodeId id, const AttributeChange& change);

  // The directory gets this time at the end, unless an earlier interval gives another. Only the first call
  // for a directory decides, by `is_unchanged`, whether it gets one at all.
  void restore_time(InodeId directory, Timestamp time, bool is_unchanged);

  UndoResult finish();

 private:
  void make_writable(InodeId directory);

  std::map<InodeId, uint32_t> final_modes_;
  std::map<InodeId, std::optional<Timestamp>> final_times_;
  std::set<InodeId> distrusted_;
  std::set<InodeId> untimed_;
  std::map<std::string, Output> changes_;
  std::map<std::string, std::string> conflicts_;  // The value is the reason.
  std::map<std::string, std::string> skipped_;
  UndoResult result_;
};

}  // namespace canny
