// Lists and reads kept old versions for an undo. See kept.hpp.
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/kept.hpp"
#include "txn/publish/new_target.hpp"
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

}  // namespace

bool KeptVersions::has_directory() const { return std::ranges::count(names, 0U, &KeptName::entry) > 0; }

std::vector<KeptVersions> kept_versions_in(const TargetContents& contents) {
  std::map<std::string, KeptVersions> by_id;
  for (const KeptName& name : contents.kept)
    by_id[transaction_of_interval(name.interval)].names.push_back(name);
  for (const StoredTransaction& stored : contents.transactions) {
    if (const auto found = by_id.find(stored.id); found != by_id.end()) found->second.has_ended = false;
  }
  std::vector<KeptVersions> all;
  for (auto& [id, kept] : by_id) {
    kept.id = id;
    const auto [first, last] = std::ranges::minmax(kept.names, {}, &KeptName::expiry);
    kept.expiry = first.expiry == 0 ? 0 : last.expiry;
    all.push_back(std::move(kept));
  }
  std::ranges::stable_sort(all, {}, &KeptVersions::expiry);
  return all;
}

std::vector<KeptInterval> read_kept_intervals(const TargetOptions& options, const KeptVersions& kept) {
  const auto target = open_target_with_retries(options);
  uint64_t names_in_target = 0;
  retry_transient(options, [&] { names_in_target = hash_of_visible_names(target->root().list()); });
  std::vector<KeptName> names = kept.names;
  std::erase_if(names, [](const KeptName& name) { return name.entry != 0; });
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
