// Lists and reads kept old versions for an undo. See kept.hpp.
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/kept.hpp"
#include "txn/publish/new_target.hpp"
#include "txn/publish/target_location.hpp"
#include "txn/stored_internal.hpp"

namespace canny {
namespace {

KeptInterval read_interval(OpenTarget& target, const KeptName& name, uint64_t names_in_target) {
  const std::unique_ptr<Manifest> manifest = Manifest::find_in(target, name.interval, name.text());
  if (!manifest || manifest->state() != ManifestState::done) {
    throw Error(ErrorKind::bad_data,
                fmt::format("{} has lost its manifest, so it cannot be undone",
                            escape((target.options().path / name.text()).native())),
                "the old versions are in that directory, under names that begin with old-");
  }
  ManifestContents contents = manifest->read(WithOutputs::no);
  KeptInterval interval{name, std::move(contents.header.value()), std::move(contents.plan.value())};
  retry_transient(target.options(), [&] {
    ignore_missing([&] {
      interval.published =
          decode_published(manifest->directory().open_file(published_name, O_RDONLY).read_all());
    });
    interval.can_trust_change_times = (manifest->directory().metadata().stat().mode & undo_begun_bit) == 0;
  });
  interval.has_same_names_in_target =
      interval.published && interval.published->names_in_target == names_in_target;
  return interval;
}

// Keeps only the names that count. A directory lists its single old versions itself, and those may be
// anybody's.
void keep_trusted_names(OpenTarget& target, KeptVersions& kept) {
  std::map<std::pair<bool, bool>, KeptVersions> by_trust;  // The key says "is a directory" and "is mine".
  for (const KeptName& name : kept.names) {
    retry_transient(target.options(), [&] {
      const MetadataHandle entry = target.root().at(name.text());
      const std::optional<Attributes> found = entry.find();
      if (!found || (name.entry == 0 && !found->is_directory())) return;
      const bool is_mine = target.is_owned_by_caller(entry, found->uid);
      KeptVersions& group = by_trust[{name.entry == 0, is_mine}];
      group.names.push_back(name);
      group.uid = found->uid;
      group.is_mine = is_mine;
    });
  }
  kept.names.clear();
  if (by_trust.empty()) return;
  KeptVersions& best = by_trust.rbegin()->second;
  const auto [first, last] = std::ranges::minmax(best.names, {}, &KeptName::expiry);
  best.id = kept.id;
  best.expiry = first.expiry == 0 ? 0 : last.expiry;
  kept = std::move(best);
}

}  // namespace

std::vector<KeptVersions> kept_versions_in(const TargetOptions& options, const TargetContents& contents) {
  if (contents.kept.empty()) return {};
  std::map<std::string, KeptVersions> by_id;
  for (const KeptName& name : contents.kept)
    by_id[transaction_of_interval(name.interval)].names.push_back(name);
  std::vector<KeptVersions> all;
  all.reserve(by_id.size());
  for (auto& [id, kept] : by_id) all.push_back({id, std::move(kept.names)});
  const auto target = open_target_with_retries(options);
  target->pool().for_each(all.size(), [&](size_t i) { keep_trusted_names(*target, all[i]); });
  std::erase_if(all, [](const KeptVersions& kept) { return kept.names.empty(); });

  std::set<std::pair<std::string, bool>> unfinished;
  for (const StoredTransaction& stored : contents.transactions) unfinished.emplace(stored.id, stored.is_mine);
  for (KeptVersions& kept : all) kept.has_ended = !unfinished.contains({kept.id, kept.is_mine});
  std::ranges::stable_sort(all, {}, &KeptVersions::expiry);
  return all;
}

bool is_copy_of_target(const TargetOptions& options, const KeptInterval& interval) {
  const BranchInfo& branch = interval.header.branch;
  if (branch.targets.empty() || branch.targets[branch.index].path == options.path) return false;
  TargetOptions original = options;
  original.path = branch.targets[branch.index].path;
  bool is_copy = false;
  ignore_missing([&] {
    const auto there = open_target_with_retries(original);
    is_copy = there->root().at(interval.name.text()).exists() &&
              !is_same_directory(identity_of(*there), identity_of(*open_target_with_retries(options)));
  });
  return is_copy;
}

std::vector<KeptInterval> read_kept_intervals(const TargetOptions& options, const KeptVersions& kept) {
  const auto target = open_target_with_retries(options);
  uint64_t names_in_target = 0;
  retry_transient(options, [&] { names_in_target = hash_of_visible_names(target->root().list()); });
  std::vector<KeptName> names = kept.names;
  std::ranges::sort(names, std::greater(),
                    [](const KeptName& name) { return number_of_interval(name.interval); });
  std::vector<KeptInterval> intervals(names.size());
  target->pool().for_each(
      names.size(), [&](size_t i) { intervals[i] = read_interval(*target, names[i], names_in_target); });
  return intervals;
}

void note_undo_begins(const TargetOptions& options) {
  const auto target = open_target_with_retries(options);
  std::vector<DirectoryItem> items;
  retry_transient(options, [&] { items = target->root().list(); });
  std::erase_if(items, [](const DirectoryItem& item) {
    const std::optional<KeptName> name = KeptName::parse(item.name);
    return !name || name->entry != 0;
  });
  target->pool().for_each(items.size(), [&](size_t i) {
    retry_transient(options, [&] {
      const MetadataHandle entry = target->root().at(items[i].name);
      const std::optional<Attributes> found = entry.find();
      if (!found || !found->is_directory() || !target->is_owned_by_caller(entry, found->uid)) return;
      ignore_missing([&] {
        const Directory directory = target->root().open_directory(items[i].name);
        directory.metadata().set_permissions(found->permissions() | undo_begun_bit);
        directory.sync();
      });
    });
  });
}

void remove_target_if_created(const TargetOptions& options, const ManifestHeader& undone) {
  if (undone.created_levels > 0)
    ignore_io_error([&] { remove_created_directories(OpenTarget(options), undone.created_levels); });
}

}  // namespace canny
