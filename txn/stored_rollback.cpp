// Discards a stored transaction, with or without its manifest.
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <exception>

#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/exec/tree_walk.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/recovery.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/publish/trash.hpp"
#include "txn/publish/undo_commit.hpp"
#include "txn/stored.hpp"
#include "txn/stored_internal.hpp"

namespace canny {
namespace {

// Without a manifest, the only way to find a transaction's slots is to search the whole target.
std::vector<WalkEntry> search_for_slots(OpenTarget& target, std::string_view id) {
  return search_trees(target, {{[&] { return target.root_ref(); }, 0, ".", S_IFDIR}},
                      [&](const std::string& name) { return is_slot_of(name, id); });
}

bool has_orphaned_lock(OpenTarget& target, std::string_view id) {
  const std::optional<OrphanedLock> lock = find_orphaned_lock(target);
  return lock && lock->transaction == id;
}

// Deletes every slot of the transaction, and the directory of its manifest.
void delete_hidden_names(OpenTarget& target, std::string_view id) {
  std::vector<WalkRoot> roots;
  for (const WalkEntry& slot : search_for_slots(target, id)) {
    const auto open_parent = [&target, parent = Path(slot.path).parent_path()] {
      DirectoryRef directory = target.root_ref();
      for (const Path& name : parent)
        directory = std::make_shared<const Directory>(directory->open_directory(name.native()));
      return directory;
    };
    roots.push_back({open_parent, roots.size(), Path(slot.path).filename().native()});
  }
  roots.push_back({[&] { return target.root_ref(); }, roots.size(), manifest_directory_name(id)});
  const std::vector<WalkEntry> leftovers = delete_trees(target, roots, OnUnwritableDirectory::override);
  if (leftovers.empty()) return;
  const WalkEntry& first = leftovers.front();
  throw IoError(first.error, "remove", first.path_from(roots[first.root_index].name));
}

// No branch begins to publish until all have logged their plans. Until then, no slot holds an old version.
void delete_slots_of_purged_branches(const StoredBranches& transaction, TargetOptions options,
                                     std::string_view id) {
  const bool may_have_published = std::ranges::all_of(
      transaction.found(), [](const StoredBranch& branch) { return branch.contents.plan.has_value(); });
  for (const MissingBranch& branch : transaction.missing()) {
    if (!branch.is_in_reach || branch.is_move_source) continue;
    options.path = branch.path;
    if (may_have_published) {
      log::warning("names that start with {} may remain in and below {}; look at them before you delete them",
                   manifest_directory_name(id), escape(branch.path.native()));
    } else {
      ignore_missing([&] { delete_hidden_names(*open_target_with_retries(options), id); });
    }
  }
}

std::vector<Path> roll_back_interval(OpenTarget& target, const TargetOptions& options, std::string_view id,
                                     Takeover takeover, const std::optional<Path>& saved_in) {
  if (!Manifest::find(target, id)) {
    const auto stored = read_stored_transaction(target, manifest_directory_name(id), FollowTargets::no);
    // The slots in an object store never hold an old version, so the user may discard them.
    if (ObjectStore* store = target.object_store();
        store != nullptr && stored && takeover == Takeover::forced) {
      store->discard_prepared(std::string(id));
      delete_hidden_names(target, id);
      return {};
    }
    if ((stored && stored->is_mine) || has_orphaned_lock(target, id)) {
      clean_up_without_manifest(target, id);
      return {};
    }
  }
  StoredBranches transaction = find_branches(target, id);
  const std::optional<Error> obstacle = transaction.recovery_obstacle();
  if (obstacle && takeover != Takeover::forced) throw Error(*obstacle);
  take_over_transaction(transaction, takeover, saved_in);
  try {
    if (transaction.state() == ManifestState::done) {
      throw Error(ErrorKind::usage, fmt::format("transaction {} is already committed", id),
                  "canny recover clears away what it left");
    }
    if (target.object_store() != nullptr && is_half_published(transaction.state())) {
      throw Error(
          ErrorKind::usage,
          fmt::format("transaction {} has begun to publish, and an object store cannot undo that", id),
          fmt::format("finish it with: canny commit {} -t {}", id, shell_quote(options.path.native())));
    }
    // The user has asked for the old state, so even a commit that a recovery would finish is undone.
    const std::vector<Branch> branches = transaction.branches();
    for_each_branch(branches, [&](size_t i) {
      if (const Branch& branch = branches[i]; branch.plan != nullptr)
        require_undoable(branch.target, branch.manifest, *branch.plan);
    });
    undo_and_drop(transaction);
  } catch (const std::exception&) {
    transaction.release();
    throw;
  }
  if (obstacle) log::warning("{}; that target is left as it is", obstacle->what());
  delete_slots_of_purged_branches(transaction, options, id);
  clean_up_missing_branches(transaction, options, id);
  for (const StoredBranch& branch : transaction.found()) {
    if (!branch.contents.header) continue;
    if (const auto saved_output = find_saved_output(*branch.contents.header, saved_in))
      delete_saved_output(*saved_output, id);
  }
  std::vector<Path> left_out;
  for (const MissingBranch& branch : transaction.missing()) {
    left_out.push_back(branch.path);
    if (const auto saved_output = transaction.saved_output_of(branch, saved_in))
      delete_saved_output(*saved_output, id);
  }
  return left_out;
}

}  // namespace

// A process leaves an empty directory if it dies just before it creates its manifest, or just after it
// deletes the manifest. A purge that deletes the manifest also leaves an empty directory, but then slots or
// the lock remain too.
void clean_up_without_manifest(OpenTarget& target, std::string_view id) {
  if (has_orphaned_lock(target, id)) throw lost_manifest_error(target, id, std::string(lock_name));
  std::optional<Directory> directory;
  retry_transient(target.options(),
                  [&] { directory = target.root().find_directory(manifest_directory_name(id)); });
  if (directory) {
    const std::vector<WalkEntry> slots = search_for_slots(target, id);
    if (!slots.empty()) throw lost_manifest_error(target, id, slots.front().path);
  }
  empty_trash(target, id);
  try {
    retry_transient(target.options(), [&] { target.root().remove_directory(manifest_directory_name(id)); });
  } catch (const IoError& error) {
    if (error.code() != ENOTEMPTY) throw;
    throw Error(ErrorKind::bad_data,
                fmt::format("{} holds no manifest that canny can trust", manifest_directory_name(id)),
                "it must belong to you, and be writable by nobody else");
  }
}

void clean_up_missing_branches(const StoredBranches& transaction, const TargetOptions& options,
                               std::string_view id) {
  for (const MissingBranch& branch : transaction.missing()) {
    TargetOptions other = options;
    other.path = branch.path;
    try {
      if (branch.is_in_reach)
        ignore_missing([&] { clean_up_without_manifest(*open_target_with_retries(other), id); });
    } catch (const Error& error) {
      log::warning("{}", error.what());
    }
  }
}

std::vector<Path> roll_back(const TargetOptions& options, std::string_view id, Takeover takeover,
                            const std::optional<Path>& saved_in) {
  const auto target = open_target_with_retries(options);
  const Intervals intervals = find_intervals(*target, id);
  std::vector<Path> left_out = roll_back_interval(*target, options, intervals.current, takeover, saved_in);
  clean_up_other_intervals(*target, intervals, takeover);
  return left_out;
}

// A transaction that still has its snapshot has not begun to publish, so no slot holds an old version.
void discard_saved_output(const TargetOptions& options, std::string_view id, const Path& saved_in) {
  const std::string interval = interval_saved_in(saved_in, id).value_or(std::string(id));
  ignore_missing([&] {
    OpenTarget target(options);
    delete_hidden_names(target, interval);
  });
  delete_saved_output(saved_in, interval);
}

}  // namespace canny
