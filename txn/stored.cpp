#include "txn/stored.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/engine.hpp"
#include "txn/exec/retry.hpp"
#include "txn/exec/tree_walk.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/lost_outputs.hpp"
#include "txn/publish/manifest_reader.hpp"
#include "txn/publish/trash.hpp"
#include "txn/snapshot/save_output.hpp"

namespace canny {
namespace {

std::unique_ptr<OpenTarget> open_target(const TargetOptions& options) {
  std::unique_ptr<OpenTarget> target;
  retry_transient(options, [&] { target = std::make_unique<OpenTarget>(options); });
  return target;
}

// Some of its hidden names may be old versions, so canny deletes none of them.
Error manifest_lost(const OpenTarget& target, std::string_view id, const std::string& evidence) {
  return {Failure::bad_data,
          fmt::format("the manifest of transaction {} is gone, but {} remains, so {} may be half published",
                      id, escape(evidence), escape(target.options().path.native())),
          fmt::format("old and new versions lie under names that start with {}; take what you need, then "
                      "delete those and any {}",
                      manifest_directory_name(id), lock_name)};
}

// An owner that has saved its output for a later commit has stopped, even if its node cannot be asked.
bool owner_has_given_up(const Manifest& manifest, const ManifestContents& contents,
                        const std::optional<Path>& hint) {
  const std::optional<Path> saved_in =
      manifest.owner() && contents.header ? find_saved_output(*contents.header, hint) : std::nullopt;
  return saved_in && has_stopped_shipping(*manifest.owner(), *saved_in, manifest.id());
}

// Nothing if it has ended meanwhile.
std::optional<StoredTransaction> look_at(OpenTarget& target, const std::string& entry) {
  std::optional<Attributes> attributes;
  retry_transient(target.options(), [&] { attributes = target.root().at(entry).find(); });
  const std::string id(*transaction_of(entry));
  if (!attributes || (entry != trash_name(id) && !attributes->is_directory())) return std::nullopt;
  StoredTransaction stored{
      .id = id,
      .uid = attributes->uid,
  };
  retry_transient(target.options(), [&] {
    ignore_missing([&] { stored.is_mine = target.owns(target.root().at(entry), attributes->uid); });
  });
  if (!stored.is_mine) return stored;
  stored.state = entry == trash_name(id) ? State::done : State::dropped;
  stored.began = stored.updated = attributes->changed;
  try {
    const ManifestReading reading = read_manifest(target, id, WithOutputs::no);
    if (reading.manifest) {
      stored.has_manifest = true;
      stored.is_undo_incomplete = reading.manifest->is_undo_incomplete();
      stored.state = reading.manifest->state();
      stored.owner = reading.manifest->owner();
      stored.liveness = reading.manifest->liveness();
    }
    if (reading.damage) throw Error(*reading.damage);
    if (!reading.contents.header) return stored;
    if (stored.liveness == Liveness::unknown &&
        owner_has_given_up(*reading.manifest, reading.contents, std::nullopt))
      stored.liveness = Liveness::dead;
    const ManifestHeader& header = *reading.contents.header;
    if (is_stalled(stored.state, header)) stored.state = State::stalled;
    stored.may_be_rescued_elsewhere = stored.state == State::open && !can_see_rescue(header);
    stored.rescue = header.rescue;
    stored.began = header.began;
    stored.updated = std::max(header.began, reading.contents.progress.time);
    stored.job = header.job;
    stored.statistics = reading.contents.progress.statistics;
    stored.host = header.host;
    stored.scratch = header.scratch;
  } catch (const Error& error) {
    if (error.failure() != Failure::bad_data) throw;
    stored.damage = error.what();
  }
  return stored;
}

std::vector<StoredTransaction> list_on(OpenTarget& target) {
  std::vector<DirectoryItem> items;
  retry_transient(target.options(), [&] { items = target.root().list(); });
  const bool is_locked = std::ranges::count(items, lock_name, &DirectoryItem::name) > 0;
  std::erase_if(items, [](const DirectoryItem& item) {
    const auto id = transaction_of(item.name);
    return !id || is_slot_of(item.name, *id);
  });
  std::vector<std::optional<StoredTransaction>> found(items.size());
  target.pool().for_each(items.size(), [&](size_t i) { found[i] = look_at(target, items[i].name); });
  std::vector<StoredTransaction> all;
  for (auto& stored : found) {
    if (stored) all.push_back(std::move(*stored));
  }
  if (const std::optional<OrphanedLock> lock = is_locked ? find_orphaned_lock(target) : std::nullopt) {
    std::erase_if(all, [&](const StoredTransaction& stored) { return stored.id == lock->transaction; });
    all.push_back({.id = lock->transaction,
                   .uid = lock->uid,
                   .is_mine = true,
                   .damage = manifest_lost(target, lock->transaction, std::string(lock_name)).what()});
  }
  std::sort(all.begin(), all.end(),
            [](const auto& a, const auto& b) { return std::tie(a.began, a.id) < std::tie(b.began, b.id); });
  return all;
}

// Without a manifest, only a search of the whole target finds them.
std::vector<WalkResult> find_slots(OpenTarget& target, std::string_view id) {
  return search_trees(target, {{[&] { return target.shared_root(); }, 0, ".", S_IFDIR}},
                      [&](const std::string& name) { return is_slot_of(name, id); });
}

// A process that dies just before its manifest is made, or just after it is deleted, leaves an empty
// directory. So does a purge of the manifest, but that leaves slots or the lock too.
void remove_remains(OpenTarget& target, std::string_view id) {
  if (const auto lock = find_orphaned_lock(target); lock && lock->transaction == id)
    throw manifest_lost(target, id, std::string(lock_name));
  std::optional<Directory> empty;
  retry_transient(target.options(),
                  [&] { empty = target.root().find_directory(manifest_directory_name(id)); });
  if (empty) {
    const std::vector<WalkResult> slots = find_slots(target, id);
    if (!slots.empty()) throw manifest_lost(target, id, slots.front().path);
  }
  empty_trash(target, id);
  try {
    retry_transient(target.options(), [&] { target.root().remove_directory(manifest_directory_name(id)); });
  } catch (const IoError& error) {
    if (error.code() != ENOTEMPTY) throw;
    throw Error(Failure::bad_data,
                fmt::format("{} holds no manifest that canny can trust", manifest_directory_name(id)),
                "it must belong to you, and be writable by nobody else");
  }
}

// Reads first, so that a manifest that cannot be used is left exactly as it is.
std::pair<std::unique_ptr<Manifest>, ManifestContents> take_over(OpenTarget& target, std::string_view id,
                                                                 Takeover takeover,
                                                                 const std::optional<Path>& saved_in) {
  ManifestReading reading = read_usable_manifest(target, id, WithOutputs::no);
  if (owner_has_given_up(*reading.manifest, reading.contents, saved_in)) takeover = Takeover::forced;
  const bool had_owner = reading.manifest->owner().has_value();
  const bool died_here = had_owner && reading.manifest->owner()->host == target.this_process().host &&
                         reading.manifest->liveness() == Liveness::dead;
  reading.manifest->take_over(takeover);
  if (had_owner) reading.contents = reading.manifest->read(WithOutputs::no);
  if (died_here && reading.contents.header) discard_dead_scratch(reading.contents.header->scratch, id);
  return {std::move(reading.manifest), std::move(reading.contents)};
}

std::vector<Output> logged_outputs(OpenTarget& target, std::string_view id) {
  const ManifestContents contents = read_usable_manifest(target, id, WithOutputs::yes).contents;
  std::vector<Output> outputs;
  for (auto& [path, record] : outputs_by_path(contents))
    outputs.push_back(output_of(*record, std::move(path)));
  return outputs;
}

bool exists_on(OpenTarget& target, const Path& path) {
  bool exists = false;
  retry_transient(target.options(), [&] {
    std::optional<Directory> directory = target.root().open_directory(".");
    for (const Path& name : path.parent_path()) {
      if (directory) directory = directory->find_directory(name.native());
    }
    exists = directory && directory->at(path.filename().native()).exists();
  });
  return exists;
}

// Returns the outputs that are missing from staged trees, if the policy lets the commit go on without them.
std::vector<Problem> check_staged_trees(OpenTarget& target, Manifest& manifest, OnConflict on_conflict) {
  const ManifestContents contents = manifest.read(WithOutputs::yes);
  PlanProgress progress(target, *contents.changes);
  std::vector<Problem> lost = lost_outputs(target, contents, *contents.changes, progress);
  bool may_go_on = lost.empty() || on_conflict == OnConflict::theirs;
  for (Problem& problem : lost) {
    if (!exists_on(target, problem.path)) continue;
    problem.reason = lost_replacement;
    may_go_on = false;
  }
  if (may_go_on) return lost;
  release_lock(target, manifest.id());  // An owner who died may have left it.
  throw Conflict(std::move(lost));
}

Publication resume(OpenTarget& target, Manifest& manifest, const ManifestContents& contents,
                   const CommitRequest& request) {
  const std::optional<Path> saved_in =
      contents.header ? find_saved_output(*contents.header, request.saved_in) : std::nullopt;
  if (saved_in && manifest.state() != State::dropped) {
    manifest.enter(State::stalled);
    Engine engine(target, manifest, *contents.header, *saved_in);
    Publication publication{engine.commit(request.on_conflict)};
    engine.visit_outputs([&](const Output& output) { publication.outputs.push_back(output); });
    return publication;
  }
  if (manifest.state() == State::stalled) {
    const ManifestHeader& header = *contents.header;
    throw Error(
        Failure::io,
        fmt::format("part of transaction {} is only in {} on {}, and is not to be found here", header.id,
                    escape(header.rescue.empty() ? header.scratch : header.rescue), header.host),
        fmt::format("commit it on that node; or save what has shipped with: canny export {} DIR", header.id));
  }
  throw Error(
      Failure::usage, fmt::format("transaction {} ended before all of its output had shipped", manifest.id()),
      fmt::format("save what there is with: canny export {0} DIR; discard it with: canny rollback {0}",
                  manifest.id()));
}

// A commit that is finished takes its manifest with it. Recovery goes ahead without the list, if need be.
std::vector<Output> outputs_if_publishing(OpenTarget& target, const Manifest& manifest) {
  try {
    if (is_half_published(manifest.state()) || manifest.state() == State::done)
      return logged_outputs(target, manifest.id());
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  return {};
}

Recovery recover_one(OpenTarget& target, const StoredTransaction& stored, Takeover takeover) {
  using Result = Recovery::Result;
  if (!stored.is_mine) return {stored, Result::not_mine};
  if (stored.owner && stored.liveness == Liveness::alive) return {stored, Result::running};
  if (stored.owner && stored.liveness == Liveness::unknown && takeover != Takeover::forced)
    return {stored, Result::needs_force};
  if (stored.may_be_rescued_elsewhere && takeover != Takeover::forced) return {stored, Result::needs_force};
  try {
    if (!Manifest::find(target, stored.id)) {
      remove_remains(target, stored.id);
      return {stored, stored.state == State::done ? Result::committed : Result::cleaned};
    }
    const std::unique_ptr<Manifest> manifest = take_over(target, stored.id, takeover, std::nullopt).first;
    std::vector<Output> outputs = outputs_if_publishing(target, *manifest);
    const TransactionStatus status = recover_dead_transaction(target, *manifest);
    if (status == TransactionStatus::committed) return {stored, Result::committed, {}, std::move(outputs)};
    return {stored, status == TransactionStatus::rolled_back ? Result::rolled_back : Result::held};
  } catch (const Error& error) {
    if (error.failure() == Failure::busy) return {stored, Result::running};
    return {stored, Result::failed, error};
  }
}

}  // namespace

std::vector<StoredTransaction> list_transactions(const TargetOptions& options) {
  return list_on(*open_target(options));
}

std::vector<Output> list_outputs(const TargetOptions& options, std::string_view id) {
  return logged_outputs(*open_target(options), id);
}

Publication commit_held(const TargetOptions& options, std::string_view id, const CommitRequest& request) {
  const auto target = open_target(options);
  std::vector<Output> outputs = logged_outputs(*target, id);
  const auto [manifest, contents] = take_over(*target, id, request.takeover, request.saved_in);
  try {
    const State found = manifest->state();
    if (found == State::open || found == State::stalled || found == State::dropped)
      return resume(*target, *manifest, contents, request);
    if (found == State::unattaching || found == State::undetaching)
      undo_commit(*target, *manifest, *contents.plan);
    if (manifest->state() != State::ready)
      return {finish_commit(*target, *manifest, *contents.plan), std::move(outputs)};
    if (const auto saved_in = find_saved_output(*contents.header, request.saved_in))
      delete_saved_output(*saved_in, id);
    const std::vector<Problem> lost = check_staged_trees(*target, *manifest, request.on_conflict);
    CommitReport report = commit(*target, *manifest, *contents.changes, request.on_conflict);
    report.skipped.insert(report.skipped.end(), lost.begin(), lost.end());
    return {std::move(report), std::move(outputs)};
  } catch (const std::exception&) {
    if (manifest->owner()) release_ownership(*manifest);
    throw;
  }
}

bool is_saved_in(const Path& directory, std::string_view id) { return holds_snapshot(directory, id); }

// A transaction that still has its snapshot has not begun to publish, so no slot holds an old version.
void discard_saved_output(const TargetOptions& options, std::string_view id, const Path& saved_in) {
  ignore_missing([&] {
    OpenTarget target(options);
    std::vector<WalkRoot> tops;
    for (const WalkResult& slot : find_slots(target, id)) {
      const auto open_parent = [&target, parent = Path(slot.path).parent_path()] {
        DirectoryRef directory = target.shared_root();
        for (const Path& name : parent)
          directory = std::make_shared<const Directory>(directory->open_directory(name.native()));
        return directory;
      };
      tops.push_back({open_parent, tops.size(), Path(slot.path).filename().native()});
    }
    tops.push_back({[&] { return target.shared_root(); }, tops.size(), manifest_directory_name(id)});
    const std::vector<WalkResult> left = delete_trees(target, tops, ReadOnly::override);
    if (!left.empty())
      throw IoError(left.front().error, "remove", left.front().path_from(tops[left.front().top].name));
  });
  delete_saved_output(saved_in, id);
}

void roll_back(const TargetOptions& options, std::string_view id, Takeover takeover,
               const std::optional<Path>& saved_in) {
  const auto target = open_target(options);
  if (!Manifest::find(*target, id)) {
    const auto stored = look_at(*target, manifest_directory_name(id));
    if ((stored && stored->is_mine) || find_orphaned_lock(*target).value_or(OrphanedLock{}).transaction == id)
      return remove_remains(*target, id);
  }
  const auto [manifest, contents] = take_over(*target, id, takeover, saved_in);
  try {
    if (manifest->state() == State::done) {
      throw Error(Failure::usage, fmt::format("transaction {} is already committed", id),
                  "canny recover clears away what it left");
    }
    if (is_half_published(manifest->state())) {
      require_undoable(*target, *manifest, *contents.plan);
      undo_commit(*target, *manifest, *contents.plan);
    }
    drop(*target, *manifest, contents);
  } catch (const std::exception&) {
    release_ownership(*manifest);
    throw;
  }
  if (const auto kept = contents.header ? find_saved_output(*contents.header, saved_in) : std::nullopt)
    delete_saved_output(*kept, id);
}

std::vector<Recovery> recover(const TargetOptions& options, Takeover takeover) {
  const auto target = open_target(options);
  std::vector<Recovery> recoveries;
  for (const StoredTransaction& stored : list_on(*target)) {
    if (options.cancelled()) throw Cancelled();
    recoveries.push_back(recover_one(*target, stored, takeover));
  }
  return recoveries;
}

CommitReport remove_without_manifest(const TargetOptions& options, const std::string& name) {
  return remove_by_trash(*open_target(options), name);
}

}  // namespace canny
