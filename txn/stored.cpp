#include "txn/stored.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/commit/lock.hpp"
#include "txn/commit/lost_outputs.hpp"
#include "txn/commit/trash.hpp"
#include "txn/engine.hpp"
#include "txn/export/logged_outputs.hpp"
#include "txn/stall/keep.hpp"
#include "txn/work/retry.hpp"
#include "txn/work/tree_walk.hpp"

namespace canny {
namespace {

std::unique_ptr<Site> open_site(const Target& target) {
  std::unique_ptr<Site> site;
  persist(target, [&] { site = std::make_unique<Site>(target); });
  return site;
}

// Some of its hidden names may be old versions, so canny deletes none of them.
Error manifest_lost(const Site& site, std::string_view id, const std::string& evidence) {
  return {Failure::bad_data,
          fmt::format("the manifest of transaction {} is gone, but {} remains, so {} may be half published",
                      id, escape(evidence), escape(site.target().path.native())),
          fmt::format("old and new versions lie under names that start with {}; take what you need, then "
                      "delete those and any {}",
                      manifest_directory_name(id), lock_name)};
}

// An owner that has saved its output for a later commit has stopped, even if its node cannot be asked.
bool owner_has_given_up(const Manifest& manifest, const ManifestContents& contents,
                        const std::optional<Path>& hint) {
  const std::optional<Path> kept_in =
      manifest.owner() && contents.header ? find_kept(*contents.header, hint) : std::nullopt;
  return kept_in && has_given_up(*manifest.owner(), *kept_in, manifest.id());
}

// Nothing if it has ended meanwhile.
std::optional<StoredTransaction> look_at(Site& site, const std::string& entry) {
  std::optional<Attributes> attributes;
  persist(site.target(), [&] { attributes = site.root().at(entry).find(); });
  const std::string id(*transaction_of(entry));
  if (!attributes || (entry != trash_name(id) && !attributes->is_directory())) return std::nullopt;
  StoredTransaction stored{
      .id = id,
      .uid = attributes->uid,
  };
  persist(site.target(),
          [&] { unless_gone([&] { stored.is_mine = site.owns(site.root().at(entry), attributes->uid); }); });
  if (!stored.is_mine) return stored;
  stored.state = entry == trash_name(id) ? State::done : State::dropped;
  stored.began = stored.updated = attributes->changed;
  try {
    const ManifestReading reading = read_manifest(site, id, WithOutputs::no);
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
    const Header& header = *reading.contents.header;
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

std::vector<StoredTransaction> list_on(Site& site) {
  std::vector<DirectoryItem> items;
  persist(site.target(), [&] { items = site.root().list(); });
  const bool is_locked = std::ranges::count(items, lock_name, &DirectoryItem::name) > 0;
  std::erase_if(items, [](const DirectoryItem& item) {
    const auto id = transaction_of(item.name);
    return !id || is_slot_of(item.name, *id);
  });
  std::vector<std::optional<StoredTransaction>> found(items.size());
  site.pool().for_each(items.size(), [&](size_t i) { found[i] = look_at(site, items[i].name); });
  std::vector<StoredTransaction> all;
  for (auto& stored : found) {
    if (stored) all.push_back(std::move(*stored));
  }
  if (const std::optional<OrphanedLock> lock = is_locked ? find_orphaned_lock(site) : std::nullopt) {
    std::erase_if(all, [&](const StoredTransaction& stored) { return stored.id == lock->transaction; });
    all.push_back({.id = lock->transaction,
                   .uid = lock->uid,
                   .is_mine = true,
                   .damage = manifest_lost(site, lock->transaction, std::string(lock_name)).what()});
  }
  std::sort(all.begin(), all.end(),
            [](const auto& a, const auto& b) { return std::tie(a.began, a.id) < std::tie(b.began, b.id); });
  return all;
}

// Without a manifest, only a search of the whole target finds them.
std::vector<TreeFinding> find_slots(Site& site, std::string_view id) {
  return search_trees(site, {{[&] { return site.shared_root(); }, 0, ".", S_IFDIR}},
                      [&](const std::string& name) { return is_slot_of(name, id); });
}

// A process that dies just before its manifest is made, or just after it is deleted, leaves an empty
// directory. So does a purge of the manifest, but that leaves slots or the lock too.
void remove_remains(Site& site, std::string_view id) {
  if (const auto lock = find_orphaned_lock(site); lock && lock->transaction == id)
    throw manifest_lost(site, id, std::string(lock_name));
  std::optional<Directory> empty;
  persist(site.target(), [&] { empty = site.root().find_directory(manifest_directory_name(id)); });
  if (empty) {
    const std::vector<TreeFinding> slots = find_slots(site, id);
    if (!slots.empty()) throw manifest_lost(site, id, slots.front().path);
  }
  empty_trash(site, id);
  try {
    persist(site.target(), [&] { site.root().remove_directory(manifest_directory_name(id)); });
  } catch (const IoError& error) {
    if (error.code() != ENOTEMPTY) throw;
    throw Error(Failure::bad_data,
                fmt::format("{} holds no manifest that canny can trust", manifest_directory_name(id)),
                "it must belong to you, and be writable by nobody else");
  }
}

// Reads first, so that a manifest that cannot be used is left exactly as it is.
std::pair<std::unique_ptr<Manifest>, ManifestContents> take_over(Site& site, std::string_view id,
                                                                 Takeover takeover,
                                                                 const std::optional<Path>& kept_in) {
  ManifestReading reading = read_usable_manifest(site, id, WithOutputs::no);
  if (owner_has_given_up(*reading.manifest, reading.contents, kept_in)) takeover = Takeover::forced;
  const bool had_owner = reading.manifest->owner().has_value();
  const bool died_here = had_owner && reading.manifest->owner()->host == site.me().host &&
                         reading.manifest->liveness() == Liveness::dead;
  reading.manifest->take_over(takeover);
  if (had_owner) reading.contents = reading.manifest->read(WithOutputs::no);
  if (died_here && reading.contents.header) discard_dead_scratch(reading.contents.header->scratch, id);
  return {std::move(reading.manifest), std::move(reading.contents)};
}

std::vector<Output> logged_outputs(Site& site, std::string_view id) {
  const ManifestContents contents = read_usable_manifest(site, id, WithOutputs::yes).contents;
  std::vector<Output> outputs;
  for (auto& [path, record] : outputs_by_path(contents))
    outputs.push_back(output_of(*record, std::move(path)));
  return outputs;
}

bool exists_on(Site& site, const Path& path) {
  bool exists = false;
  persist(site.target(), [&] {
    std::optional<Directory> directory = site.root().open_directory(".");
    for (const Path& name : path.parent_path()) {
      if (directory) directory = directory->find_directory(name.native());
    }
    exists = directory && directory->at(path.filename().native()).exists();
  });
  return exists;
}

// Returns the outputs that are missing from staged trees, if the policy lets the commit go on without them.
std::vector<Problem> check_staged_trees(Site& site, Manifest& manifest, OnConflict on_conflict) {
  const ManifestContents contents = manifest.read(WithOutputs::yes);
  Layout layout(site, *contents.changes);
  std::vector<Problem> lost = lost_outputs(site, contents, *contents.changes, layout);
  bool may_go_on = lost.empty() || on_conflict == OnConflict::theirs;
  for (Problem& problem : lost) {
    if (!exists_on(site, problem.path)) continue;
    problem.reason = lost_replacement;
    may_go_on = false;
  }
  if (may_go_on) return lost;
  release_lock(site, manifest.id());  // An owner who died may have left it.
  throw Conflict(std::move(lost));
}

Publication resume(Site& site, Manifest& manifest, const ManifestContents& contents,
                   const CommitRequest& request) {
  const std::optional<Path> kept_in =
      contents.header ? find_kept(*contents.header, request.kept_in) : std::nullopt;
  if (kept_in && manifest.state() != State::dropped) {
    manifest.enter(State::stalled);
    Engine engine(site, manifest, *contents.header, *kept_in);
    Publication publication{engine.commit(request.on_conflict)};
    engine.visit_outputs([&](const Output& output) { publication.outputs.push_back(output); });
    return publication;
  }
  if (manifest.state() == State::stalled) {
    const Header& header = *contents.header;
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
std::vector<Output> outputs_if_publishing(Site& site, const Manifest& manifest) {
  try {
    if (is_half_published(manifest.state()) || manifest.state() == State::done)
      return logged_outputs(site, manifest.id());
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  return {};
}

Recovery recover_one(Site& site, const StoredTransaction& stored, Takeover takeover) {
  using Result = Recovery::Result;
  if (!stored.is_mine) return {stored, Result::not_mine};
  if (stored.owner && stored.liveness == Liveness::alive) return {stored, Result::running};
  if (stored.owner && stored.liveness == Liveness::unknown && takeover != Takeover::forced)
    return {stored, Result::needs_force};
  if (stored.may_be_rescued_elsewhere && takeover != Takeover::forced) return {stored, Result::needs_force};
  try {
    if (!Manifest::find(site, stored.id)) {
      remove_remains(site, stored.id);
      return {stored, stored.state == State::done ? Result::committed : Result::cleaned};
    }
    const std::unique_ptr<Manifest> manifest = take_over(site, stored.id, takeover, std::nullopt).first;
    std::vector<Output> outputs = outputs_if_publishing(site, *manifest);
    const Standing standing = settle(site, *manifest);
    if (standing == Standing::committed) return {stored, Result::committed, {}, std::move(outputs)};
    return {stored, standing == Standing::rolled_back ? Result::rolled_back : Result::held};
  } catch (const Error& error) {
    if (error.failure() == Failure::busy) return {stored, Result::running};
    return {stored, Result::failed, error};
  }
}

}  // namespace

std::vector<StoredTransaction> list_transactions(const Target& target) { return list_on(*open_site(target)); }

std::vector<Output> list_outputs(const Target& target, std::string_view id) {
  return logged_outputs(*open_site(target), id);
}

Publication commit_held(const Target& target, std::string_view id, const CommitRequest& request) {
  const auto site = open_site(target);
  std::vector<Output> outputs = logged_outputs(*site, id);
  const auto [manifest, contents] = take_over(*site, id, request.takeover, request.kept_in);
  try {
    const State found = manifest->state();
    if (found == State::open || found == State::stalled || found == State::dropped)
      return resume(*site, *manifest, contents, request);
    if (found == State::unattaching || found == State::undetaching)
      undo_commit(*site, *manifest, *contents.plan);
    if (manifest->state() != State::ready)
      return {finish_commit(*site, *manifest, *contents.plan), std::move(outputs)};
    if (const auto kept_in = find_kept(*contents.header, request.kept_in)) discard_kept(*kept_in, id);
    const std::vector<Problem> lost = check_staged_trees(*site, *manifest, request.on_conflict);
    CommitReport report = commit(*site, *manifest, *contents.changes, request.on_conflict);
    report.skipped.insert(report.skipped.end(), lost.begin(), lost.end());
    return {std::move(report), std::move(outputs)};
  } catch (const std::exception&) {
    if (manifest->owner()) give_up(*manifest);
    throw;
  }
}

bool is_kept_in(const Path& directory, std::string_view id) { return holds_snapshot(directory, id); }

// A transaction that still has its snapshot has not begun to publish, so no slot holds an old version.
void discard_kept_output(const Target& target, std::string_view id, const Path& kept_in) {
  unless_gone([&] {
    Site site(target);
    std::vector<TreeTop> tops;
    for (const TreeFinding& slot : find_slots(site, id)) {
      const auto open_parent = [&site, parent = Path(slot.path).parent_path()] {
        SharedDirectory directory = site.shared_root();
        for (const Path& name : parent)
          directory = std::make_shared<const Directory>(directory->open_directory(name.native()));
        return directory;
      };
      tops.push_back({open_parent, tops.size(), Path(slot.path).filename().native()});
    }
    tops.push_back({[&] { return site.shared_root(); }, tops.size(), manifest_directory_name(id)});
    const std::vector<TreeFinding> left = delete_trees(site, tops, ReadOnly::override);
    if (!left.empty())
      throw IoError(left.front().error, "remove", left.front().path_from(tops[left.front().top].name));
  });
  discard_kept(kept_in, id);
}

void roll_back(const Target& target, std::string_view id, Takeover takeover,
               const std::optional<Path>& kept_in) {
  const auto site = open_site(target);
  if (!Manifest::find(*site, id)) {
    const auto stored = look_at(*site, manifest_directory_name(id));
    if ((stored && stored->is_mine) || find_orphaned_lock(*site).value_or(OrphanedLock{}).transaction == id)
      return remove_remains(*site, id);
  }
  const auto [manifest, contents] = take_over(*site, id, takeover, kept_in);
  try {
    if (manifest->state() == State::done) {
      throw Error(Failure::usage, fmt::format("transaction {} is already committed", id),
                  "canny recover clears away what it left");
    }
    if (is_half_published(manifest->state())) {
      require_undoable(*site, *manifest, *contents.plan);
      undo_commit(*site, *manifest, *contents.plan);
    }
    drop(*site, *manifest, contents);
  } catch (const std::exception&) {
    give_up(*manifest);
    throw;
  }
  if (const auto kept = contents.header ? find_kept(*contents.header, kept_in) : std::nullopt)
    discard_kept(*kept, id);
}

std::vector<Recovery> recover(const Target& target, Takeover takeover) {
  const auto site = open_site(target);
  std::vector<Recovery> recoveries;
  for (const StoredTransaction& stored : list_on(*site)) {
    if (target.cancelled()) throw Cancelled();
    recoveries.push_back(recover_one(*site, stored, takeover));
  }
  return recoveries;
}

CommitReport remove_without_manifest(const Target& target, const std::string& name) {
  return remove_by_trash(*open_site(target), name);
}

}  // namespace canny
