#include "txn/publish/clean.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "txn/base/attributes.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/mutex.hpp"
#include "txn/exec/retry.hpp"
#include "txn/exec/tree_walk.hpp"
#include "txn/format/multinode_layout.hpp"
#include "txn/format/state.hpp"
#include "txn/publish/keep_old.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/logged_directories.hpp"
#include "txn/publish/publisher.hpp"
#include "txn/storage/directory_cache.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

// Deletes the slots of a committed plan: old versions, discarded entries and the data of patches.
class SlotDeleter {
 public:
  SlotDeleter(OpenTarget& target, std::string_view transaction, const Plan& plan, PlanProgress& progress)
      : target_(target), transaction_(transaction), plan_(plan), progress_(progress) {}

  void run() {
    const auto deleted =
        plan_.depths(&PlanEntry::final_location, [&](const PlanEntry& entry) { return is_to_delete(entry); });
    // The recursive removal of a tool such as `canny rm` respects read-only directories, as rm does. Every
    // other slot belongs to canny, or holds entries that the job was already allowed to remove.
    for (const OnUnwritableDirectory read_only :
         {OnUnwritableDirectory::override, OnUnwritableDirectory::respect}) {
      std::vector<WalkRoot> tops;
      std::vector<EntryIndex> entry_of_top;
      const auto add = [&](EntryIndex entry_index, const EntryLocation& location, uint32_t type) {
        if (location.name.empty() || deleted[location.directory] > 0) return;
        tops.push_back({[this, parent = location.directory] { return progress_.find(parent); },
                        location.directory, location.name, type});
        entry_of_top.push_back(entry_index);
        parents_.insert(location.directory);
      };
      for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
        const PlanEntry& entry = plan_.entries[index];
        if (is_to_delete(entry) && is_as_with_rm(entry) == (read_only == OnUnwritableDirectory::respect))
          add(index, entry.slot, entry.type);
        if (entry.patch() != nullptr && read_only == OnUnwritableDirectory::override)
          add(0, entry.patch()->data, S_IFREG);
      }
      for (const WalkEntry& result : delete_slots(tops, read_only)) {
        note_leftover(entry_of_top[result.root_index], tops[result.root_index], result);
      }
    }
    const std::vector<EntryIndex> parents(parents_.begin(), parents_.end());
    target_.pool().for_each(parents.size(), [&](size_t i) {
      retry_transient(target_.options(), [&] {
        if (const DirectoryRef parent = progress_.find(parents[i])) parent->sync();
      });
    });
  }

  std::vector<Problem> leftovers;     // These entries could not be deleted.
  bool has_hidden_leftovers = false;  // Some of those entries are still in slots.
  bool has_locked = false;            // restore_name() has tried to take the commit lock.

 private:
  [[nodiscard]] bool is_to_delete(const PlanEntry& entry) const {
    return entry.is_deleted() && (plan_.keep_until == 0 || !entry.is_old_version());
  }
  [[nodiscard]] bool is_as_with_rm(const PlanEntry& entry) const {
    return entry.is_recursive && !plan_.is_undo;
  }

  // An earlier run that could not delete a slot has still given its directory a read-only mode. The directory
  // gets that mode again at the end of this run.
  std::vector<WalkEntry> delete_slots(const std::vector<WalkRoot>& tops, OnUnwritableDirectory read_only) {
    std::vector<WalkEntry> failures = delete_trees(target_, tops, read_only);
    std::set<EntryIndex> reopened;
    for (const WalkEntry& failure : failures) {
      const auto parent = static_cast<EntryIndex>(tops[failure.root_index].parent_key);
      const std::optional<uint32_t> mode = final_attributes(plan_.entries[parent]).permissions;
      if (failure.error == EACCES && parent != 0 && mode && reopened.insert(parent).second)
        ignore_io_error([&] { apply_durably(progress_, plan_, parent, {.permissions = *mode | S_IRWXU}); });
    }
    return reopened.empty() ? failures : delete_trees(target_, tops, read_only);
  }

  void note_leftover(EntryIndex entry_index, const WalkRoot& top, const WalkEntry& result) {
    const PlanEntry& entry = plan_.entries[entry_index];
    // As with rm, an entry that a tool cannot delete keeps its name. What a job removed stays hidden, because
    // the job was told that the removal had succeeded. But another user's kept old versions must stay where
    // that user's commands find them.
    const Path path(result.path);
    const bool is_kept = std::any_of(path.begin(), path.end(), [](const Path& name) {
      return KeptName::parse(name.native()).has_value();
    });
    const bool may_restore_name = entry.action == PlanAction::remove && (is_as_with_rm(entry) || is_kept);
    if (may_restore_name && !restored_names_.contains(entry_index))
      restored_names_[entry_index] = restore_name(entry);
    const bool has_old_name = may_restore_name && restored_names_[entry_index];
    has_hidden_leftovers = has_hidden_leftovers || !has_old_name;
    const EntryLocation location =
        has_old_name ? entry.from : EntryLocation{static_cast<EntryIndex>(top.parent_key), top.name};
    leftovers.push_back({result.path_from(plan_.path_of(location)), describe_errno(result.error)});
  }

  // Renames a slot back to its old name. Returns false if another entry has taken that name.
  bool restore_name(const PlanEntry& entry) {
    try {
      // Without the lock, another commit could take the name between the stat and the rename.
      if (!has_locked) {
        has_locked = true;
        acquire_lock(target_, transaction_, OwnLockPolicy::ignore);
      }
    } catch (const Error& error) {
      log::debug("{}", error.what());
    }
    bool is_free = false;
    retry_transient(target_.options(),
                    [&] { is_free = !progress_.open(entry.from.directory)->at(entry.from.name).exists(); });
    if (!is_free) return false;
    retry_transient(target_.options(), [&] {
      progress_.open(entry.slot.directory)
          ->rename(entry.slot.name, *progress_.open(entry.from.directory), entry.from.name);
    });
    return true;
  }

  OpenTarget& target_;
  const std::string_view transaction_;
  const Plan& plan_;
  PlanProgress& progress_;
  std::set<EntryIndex> parents_;
  std::map<EntryIndex, bool> restored_names_;  // This remembers the result of restore_name() for each entry.
};

void finish_directory(OpenTarget& target, const Plan& plan, PlanProgress& progress, EntryIndex index,
                      const AttributeChange& change) {
  try {
    retry_transient(target.options(), [&] { apply_durably(progress, plan, index, change); });
  } catch (const IoError& error) {
    // The directory has been deleted, or an earlier run has already made a directory above it inaccessible.
    if (error.code() != ENOENT && error.code() != EACCES) throw;
  }
}

// The lock keeps other commits from changing what is about to be recorded.
void keep_old_versions(OldVersionKeeper keeper, SlotDeleter& deleter) {
  keeper.keep_files();
  deleter.run();
  keeper.keep_directories();
  keeper.record();
}

}  // namespace

AttributeChange final_attributes(const PlanEntry& entry) {
  if (!entry.is_directory() || !entry.details) return {};
  const AttributeChange& set = entry.details->new_attributes;
  const bool denies_owner = set.permissions && (*set.permissions & S_IRWXU) != S_IRWXU;
  return {.permissions = denies_owner ? set.permissions : std::nullopt,
          .accessed = set.accessed,
          .modified = set.modified};
}

CleanResult clean_up_commit(OpenTarget& target, Manifest& manifest, const Plan& plan,
                            PlanProgress& progress) {
  const auto depth = plan.depths(&PlanEntry::final_location, [](const PlanEntry&) { return true; });
  std::map<uint32_t, std::vector<EntryIndex>> unfinished;
  for (EntryIndex index = 1; index < plan.entries.size(); ++index) {
    if (!final_attributes(plan.entries[index]).empty()) unfinished[depth[index]].push_back(index);
  }
  // Deleting a large tree takes a long time. Other commits need not wait for it, unless directories still
  // need their attributes afterwards.
  const bool needs_lock = !unfinished.empty() || plan.keep_until != 0;
  if (!needs_lock) release_lock(target, manifest.id());
  SlotDeleter deleter(target, manifest.id(), plan, progress);
  try {
    if (plan.keep_until != 0) {
      keep_old_versions({target, manifest, plan, progress}, deleter);
    } else {
      deleter.run();
    }
  } catch (const IoError&) {
    // All that others can see is in place, so they need not wait for the recovery.
    if (needs_lock && unfinished.empty()) ignore_io_error([&] { release_lock(target, manifest.id()); });
    throw;
  }
  // The deepest directories come first, because a new mode may deny access to everything below.
  for (const auto& level : boost::adaptors::reverse(unfinished)) {
    const std::vector<EntryIndex>& batch = level.second;
    target.pool().for_each(batch.size(), [&](size_t i) {
      finish_directory(target, plan, progress, batch[i], final_attributes(plan.entries[batch[i]]));
    });
  }
  if (needs_lock || deleter.has_locked) release_lock(target, manifest.id());

  // Deleting the manifest changes the target's own times, so they are set both before and after it.
  const AttributeChange root = final_attributes(plan.entries[0]);
  finish_directory(target, plan, progress, 0, {.accessed = root.accessed, .modified = root.modified});
  return {std::move(deleter.leftovers), deleter.has_hidden_leftovers};
}

void delete_committed_manifest(OpenTarget& target, Manifest& manifest, const Plan& plan,
                               PlanProgress& progress) {
  if (plan.keep_until != 0) {
    manifest.keep(KeptName{manifest.id(), plan.keep_until}.text());
  } else {
    manifest.destroy();
  }
  finish_directory(target, plan, progress, 0, final_attributes(plan.entries[0]));
}

void clean_up_rollback(OpenTarget& target, Manifest& manifest, const ManifestContents& contents) {
  LoggedDirectories directories(target, contents);
  std::vector<InodeId> with_slots{root_inode};
  for (const auto& [id, record] : contents.directories) {
    if (record.may_hold_slots) with_slots.push_back(id);
  }
  Mutex mutex;
  std::vector<WalkRoot> tops;
  const auto in_each = [&](const std::function<void(InodeId, const Directory&)>& action) {
    target.pool().for_each(with_slots.size(), [&](size_t i) {
      retry_transient(target.options(), [&] {
        // A directory that has been deleted holds no slots any more.
        ignore_missing([&] {
          if (const DirectoryRef directory = directories.find(with_slots[i]))
            action(with_slots[i], *directory);
        });
      });
    });
  };
  in_each([&](InodeId id, const Directory& directory) {
    for (const std::string& name : slots_in(id, directory, manifest)) {
      const MutexLock lock(mutex);
      tops.push_back({[&directories, id] { return directories.find(id); }, id, name});
    }
  });
  // Only the logs in the rendezvous directory say where the slots of other nodes are, so that directory is
  // deleted last.
  const size_t rendezvous_roots = std::erase_if(
      tops, [&](const WalkRoot& top) { return top.name == rendezvous_root_name(manifest.id()); });
  std::vector<WalkEntry> leftovers = delete_trees(target, tops, OnUnwritableDirectory::override);
  in_each([](InodeId, const Directory& directory) { directory.sync(); });
  if (rendezvous_roots > 0 && leftovers.empty()) {
    tops = {{[&] { return target.root_ref(); }, root_inode, rendezvous_root_name(manifest.id())}};
    leftovers = delete_trees(target, tops, OnUnwritableDirectory::override);
  }
  release_lock(target, manifest.id());

  if (!leftovers.empty()) {
    manifest.release(ManifestState::dropped);
    const WalkEntry& first = leftovers.front();
    throw IoError(first.error, "remove", first.path_from(tops[first.root_index].name),
                  "canny recover tries again");
  }
}

}  // namespace canny
