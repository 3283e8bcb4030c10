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

// If the manifest is damaged, this function fills in what the manifest's name says and then throws.
void fill_from_manifest(OpenTarget& target, StoredTransaction& stored) {
  const ManifestReading reading = read_manifest(target, stored.id, WithOutputs::no);
  if (reading.manifest) {
    stored.has_manifest = true;
    stored.is_undo_incomplete = reading.manifest->is_undo_incomplete();
    stored.state = reading.manifest->state();
    stored.owner = reading.manifest->owner();
    stored.liveness = reading.manifest->liveness();
  }
  if (reading.damage) throw Error(*reading.damage);
  if (!reading.contents.header) return;
  if (stored.liveness == Liveness::unknown &&
      has_owner_saved_output(*reading.manifest, reading.contents, std::nullopt))
    stored.liveness = Liveness::dead;
  const ManifestHeader& header = *reading.contents.header;
  if (is_stalled(stored.state, header)) stored.state = ManifestState::stalled;
  stored.may_be_rescued_elsewhere = stored.state == ManifestState::open && !can_see_rescue(header);
  stored.rescue = header.rescue;
  stored.began = header.began;
  stored.updated = std::max(header.began, reading.contents.progress.time);
  stored.job = header.job;
  stored.statistics = reading.contents.progress.statistics;
  stored.host = header.host;
  stored.scratch = header.scratch;
  if (stored.state == ManifestState::stalled)
    stored.saved_in = find_saved_output(header, std::nullopt).value_or(Path());
  stored.reason = reading.contents.reason;
  if (const std::optional<ConflictRecord>& conflict = reading.contents.conflict) {
    stored.conflict = conflict->message;
    stored.remedy = conflict->remedy;
  }
}

}  // namespace

std::unique_ptr<OpenTarget> open_target_with_retries(const TargetOptions& options) {
  std::unique_ptr<OpenTarget> target;
  retry_transient(options, [&] { target = std::make_unique<OpenTarget>(options); });
  return target;
}

Error lost_manifest_error(const OpenTarget& target, std::string_view id, const std::string& evidence) {
  return {ErrorKind::bad_data,
          fmt::format("the manifest of transaction {} is gone, but {} remains, so {} may be half published",
                      id, escape(evidence), escape(target.options().path.native())),
          fmt::format("old and new versions lie under names that start with {}; take what you need, then "
                      "delete those and any {}",
                      manifest_directory_name(id), lock_name)};
}

bool has_owner_saved_output(const Manifest& manifest, const ManifestContents& contents,
                            const std::optional<Path>& hint) {
  if (!manifest.owner() || !contents.header) return false;
  const std::optional<Path> saved_in = find_saved_output(*contents.header, hint);
  return saved_in && has_stopped_shipping(*manifest.owner(), *saved_in, manifest.id());
}

std::optional<StoredTransaction> read_stored_transaction(OpenTarget& target, const std::string& entry) {
  std::optional<Attributes> attributes;
  retry_transient(target.options(), [&] { attributes = target.root().at(entry).find(); });
  const std::string id(*transaction_id_of(entry));
  const bool is_trash = entry == trash_name(id);
  if (!attributes || (!is_trash && !attributes->is_directory())) return std::nullopt;
  StoredTransaction stored{.id = id, .uid = attributes->uid};
  retry_transient(target.options(), [&] {
    ignore_missing(
        [&] { stored.is_mine = target.is_owned_by_caller(target.root().at(entry), attributes->uid); });
  });
  if (!stored.is_mine) return stored;

  // These values remain if there is no manifest. A removal is committed as soon as its trash exists.
  stored.state = is_trash ? ManifestState::done : ManifestState::dropped;
  stored.began = attributes->changed;
  stored.updated = attributes->changed;
  try {
    fill_from_manifest(target, stored);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_data) throw;
    stored.damage = error.what();
  }
  return stored;
}

std::vector<StoredTransaction> read_stored_transactions(OpenTarget& target) {
  std::vector<DirectoryItem> items;
  retry_transient(target.options(), [&] { items = target.root().list(); });
  const bool is_locked = std::ranges::count(items, lock_name, &DirectoryItem::name) > 0;
  std::erase_if(items, [](const DirectoryItem& item) {
    const auto id = transaction_id_of(item.name);
    return !id || is_slot_of(item.name, *id);
  });
  std::vector<std::optional<StoredTransaction>> found(items.size());
  target.pool().for_each(items.size(),
                         [&](size_t i) { found[i] = read_stored_transaction(target, items[i].name); });
  std::vector<StoredTransaction> all;
  for (auto& stored : found) {
    if (stored) all.push_back(std::move(*stored));
  }
  const std::optional<OrphanedLock> lock = is_locked ? find_orphaned_lock(target) : std::nullopt;
  if (lock) {
    std::erase_if(all, [&](const StoredTransaction& stored) { return stored.id == lock->transaction; });
    all.push_back({.id = lock->transaction,
                   .uid = lock->uid,
                   .is_mine = true,
                   .damage = lost_manifest_error(target, lock->transaction, std::string(lock_name)).what()});
  }
  std::sort(all.begin(), all.end(),
            [](const auto& a, const auto& b) { return std::tie(a.began, a.id) < std::tie(b.began, b.id); });
  return all;
}

std::vector<Output> read_logged_outputs(OpenTarget& target, std::string_view id) {
  const ManifestContents contents = read_usable_manifest(target, id, WithOutputs::yes).contents;
  std::vector<Output> outputs;
  for (auto& [path, record] : outputs_by_path(contents))
    outputs.push_back(output_of(*record, std::move(path)));
  return outputs;
}

std::vector<StoredTransaction> list_transactions(const TargetOptions& options) {
  return read_stored_transactions(*open_target_with_retries(options));
}

std::vector<Output> list_outputs(const TargetOptions& options, std::string_view id) {
  return read_logged_outputs(*open_target_with_retries(options), id);
}

bool is_saved_in(const Path& directory, std::string_view id) { return holds_snapshot(directory, id); }

}  // namespace canny
