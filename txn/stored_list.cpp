// Lists the transactions that are stored on a target, and their outputs.
#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/manifest_reader.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/stored.hpp"
#include "txn/stored_internal.hpp"

namespace canny {
namespace {

void fill_from_name(const Manifest& manifest, StoredTransaction& stored) {
  stored.has_manifest = true;
  stored.is_undo_incomplete = manifest.is_undo_incomplete();
  stored.state = manifest.state();
  stored.owner = manifest.owner();
  stored.liveness = manifest.liveness();
}

// Of the owners of the branches, the transaction shows the one that is most likely to be working.
void add_owner(const StoredBranch& branch, StoredTransaction& stored) {
  const std::optional<Owner> owner = branch.manifest->owner();
  if (!owner || stored.liveness == Liveness::alive) return;
  Liveness liveness = branch.manifest->liveness();
  if (liveness == Liveness::unknown && branch.has_owner_saved_output(std::nullopt)) liveness = Liveness::dead;
  if (stored.owner && liveness == Liveness::dead) return;
  stored.owner = owner;
  stored.liveness = liveness;
}

void add_contents(const StoredBranch& branch, StoredTransaction& stored) {
  const ManifestHeader& header = *branch.contents.header;
  if (stored.host.empty()) {
    stored.rescue = header.rescue;
    stored.began = header.began;
    stored.updated = header.began;
    stored.job = header.job;
    stored.keep_old = std::chrono::seconds(header.keep_old_seconds);
    stored.host = header.host;
    stored.scratch = header.scratch;
    for (const TargetIdentity& target : header.branch.targets) stored.targets.emplace_back(target.path);
  }
  // The caller may have found the branch in a directory that has moved.
  if (!stored.targets.empty()) stored.targets.at(header.branch.index) = branch.target->options().path;
  stored.may_be_rescued_elsewhere |= stored.state == ManifestState::open && !can_see_rescue(header);
  stored.updated = std::max(stored.updated, branch.contents.progress.time);
  stored.statistics.add_branch(branch.contents.progress.statistics);
  stored.timeline.add_branch(branch.contents.timeline);
  if (stored.reason.empty()) stored.reason = branch.contents.reason;
  if (stored.job_ending == JobEnding::other) stored.job_ending = branch.contents.job_ending;
  if (const std::optional<ConflictRecord>& conflict = branch.contents.conflict) {
    stored.conflict = conflict->message;
    stored.remedy = conflict->remedy;
  }
}

// A commit needs the saved output of every branch that has not shipped.
Path saved_output_of(const StoredBranches& transaction) {
  Path first;
  for (const StoredBranch& branch : transaction.found()) {
    if (branch.state() == ManifestState::ready) continue;
    const std::optional<ManifestHeader>& header = branch.contents.header;
    const std::optional<Path> saved_in = header ? find_saved_output(*header, std::nullopt) : std::nullopt;
    if (!saved_in) return {};
    if (first.empty()) first = *saved_in;
  }
  return first;
}

// If the manifest is damaged, this function fills in what the manifest's name says and then throws.
void fill_from_manifests(OpenTarget& target, FollowTargets follows, StoredTransaction& stored) {
  ManifestReading reading = read_manifest(target, stored.interval, WithOutputs::no);
  if (reading.manifest && reading.damage) fill_from_name(*reading.manifest, stored);
  const StoredBranches transaction(target, std::move(reading), follows);
  if (transaction.size() == 0) return;
  stored.has_manifest = true;
  stored.is_undo_incomplete = transaction.is_undo_incomplete();
  stored.state = transaction.state();
  for (const StoredBranch& branch : transaction.found()) {
    add_owner(branch, stored);
    if (branch.contents.header) add_contents(branch, stored);
  }
  if (stored.state == ManifestState::stalled) stored.saved_in = saved_output_of(transaction);
  stored.recovery_obstacle = transaction.recovery_obstacle();
  stored.commit_obstacle = transaction.commit_obstacle();
}

}  // namespace

std::unique_ptr<OpenTarget> open_target_with_retries(const TargetOptions& options) {
  std::unique_ptr<OpenTarget> target;
  retry_transient(options, [&] { target = std::make_unique<OpenTarget>(options); });
  return target;
}

Error lost_manifest_error(const OpenTarget& target, std::string_view id, const std::string& evidence) {
  if (target.object_store() != nullptr) {
    return {ErrorKind::bad_data,
            fmt::format("the manifest of transaction {} is gone, but its hidden objects remain, so {} may be "
                        "half published",
                        id, escape(target.options().path.native())),
            fmt::format("delete those with: canny rollback --force {} -t {}", id,
                        shell_quote(target.options().path.native()))};
  }
  return {ErrorKind::bad_data,
          fmt::format("the manifest of transaction {} is gone, but {} remains, so {} may be half published",
                      id, escape(evidence), escape(target.options().path.native())),
          fmt::format("old and new versions lie under names that start with {}; take what you need, then "
                      "delete those and any {}",
                      manifest_directory_name(id), lock_name)};
}

std::optional<StoredTransaction> read_stored_transaction(OpenTarget& target, const std::string& entry,
                                                         FollowTargets follows) {
  std::optional<Attributes> attributes;
  retry_transient(target.options(), [&] { attributes = target.root().at(entry).find(); });
  const std::string id(*transaction_id_of(entry));
  const bool is_trash = entry == trash_name(id);
  if (!attributes || (!is_trash && !attributes->is_directory())) return std::nullopt;
  StoredTransaction stored{.id = transaction_of_interval(id), .interval = id, .uid = attributes->uid};
  bool exists = false;
  retry_transient(target.options(), [&] {
    exists = ignore_missing(
        [&] { stored.is_mine = target.is_owned_by_caller(target.root().at(entry), attributes->uid); });
  });
  if (!exists) return std::nullopt;
  if (!stored.is_mine) return stored;

  // These values remain if there is no manifest. A removal is committed as soon as its trash exists.
  stored.state = is_trash ? ManifestState::done : ManifestState::dropped;
  stored.began = attributes->changed;
  stored.updated = attributes->changed;
  try {
    fill_from_manifests(target, follows, stored);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_data) throw;
    stored.damage = error.what();
  }
  return stored;
}

std::vector<StoredTransaction> read_intervals(OpenTarget& target, FollowTargets follows,
                                              const IdFilter& is_wanted, std::vector<KeptName>* kept) {
  std::vector<DirectoryItem> items;
  retry_transient(target.options(), [&] { items = target.root().list(); });
  for (const DirectoryItem& item : items) {
    if (const auto name = KeptName::parse(item.name); name && kept != nullptr) kept->push_back(*name);
  }
  const bool is_locked = std::ranges::count(items, lock_name, &DirectoryItem::name) > 0;
  const auto is_unwanted = [&](std::string_view interval) {
    return is_wanted && !is_wanted(transaction_of_interval(interval));
  };
  std::erase_if(items, [&](const DirectoryItem& item) {
    const auto id = transaction_id_of(item.name);
    return !id || is_slot_of(item.name, *id) || is_unwanted(*id);
  });
  std::vector<std::optional<StoredTransaction>> found(items.size());
  target.pool().for_each(
      items.size(), [&](size_t i) { found[i] = read_stored_transaction(target, items[i].name, follows); });
  std::vector<StoredTransaction> all;
  for (auto& stored : found) {
    if (stored) all.push_back(std::move(*stored));
  }
  const std::optional<OrphanedLock> lock = is_locked ? find_orphaned_lock(target) : std::nullopt;
  if (lock && !is_unwanted(lock->transaction)) {
    std::erase_if(all, [&](const StoredTransaction& stored) { return stored.interval == lock->transaction; });
    all.push_back({.id = transaction_of_interval(lock->transaction),
                   .interval = lock->transaction,
                   .uid = lock->uid,
                   .is_mine = true,
                   .damage = lost_manifest_error(target, lock->transaction, std::string(lock_name)).what()});
  }
  std::sort(all.begin(), all.end(),
            [](const auto& a, const auto& b) { return std::tie(a.began, a.id) < std::tie(b.began, b.id); });
  return all;
}

void add_logged_outputs(const Branch& branch, std::vector<Output>& outputs) {
  const ManifestContents contents =
      read_usable_manifest(branch.target, branch.manifest.id(), WithOutputs::yes).contents;
  const OutputVisitor add =
      branch.with_reported_paths([&](const Output& output) { outputs.push_back(output); });
  for (const auto& [path, record] : outputs_by_path(contents)) add(output_of(*record, path));
}

std::vector<Output> read_logged_outputs(const StoredBranches& transaction) {
  std::vector<Output> outputs;
  for (const Branch& branch : transaction.branches()) add_logged_outputs(branch, outputs);
  return outputs;
}

StoredTransaction with_all_branches(const TargetOptions& options, StoredTransaction listed) {
  if (listed.targets.empty()) return listed;
  const auto target = open_target_with_retries(options);
  std::optional<StoredTransaction> whole =
      read_stored_transaction(*target, manifest_directory_name(listed.interval), FollowTargets::yes);
  if (!whole) return listed;
  whole->is_in_checkpoint = listed.is_in_checkpoint;
  return std::move(*whole);
}

std::vector<Output> list_outputs(const TargetOptions& options, std::string_view id) {
  const auto target = open_target_with_retries(options);
  for (std::string interval = find_intervals(*target, id).current;;) {
    try {
      return read_logged_outputs(find_branches(*target, interval));
    } catch (const Error&) {
      // A checkpoint may have ended the interval meanwhile.
      const std::string next = find_intervals(*target, id).current;
      if (number_of_interval(next) <= number_of_interval(interval)) throw;
      interval = next;
    }
  }
}

Path saved_directory_of_branch(const Path& saved_in, std::string_view id, size_t branch) {
  const Path directory = directory_of_branch(saved_in, static_cast<uint32_t>(branch));
  return is_saved_in(directory, id) ? directory : Path();
}

bool is_saved_in(const Path& directory, std::string_view id) {
  return interval_saved_in(directory, id).has_value();
}

}  // namespace canny
