#include "txn/publish/part_logs.hpp"

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/multinode_layout.hpp"
#include "txn/format/output_log.hpp"
#include "txn/shared/current_outputs.hpp"
#include "txn/storage/directory_cache.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

// If the transaction is still running, its rendezvous directory may be deleted at any moment.
void unless_deleted(const OpenTarget& target, const std::function<void()>& action) {
  ignore_missing([&] { retry_transient(target.options(), action); });
}

std::vector<ManifestContents> read_logs(OpenTarget& target, std::string_view transaction,
                                        WithOutputs with_outputs) {
  std::vector<std::pair<DirectoryRef, std::string>> files;
  unless_deleted(target, [&] {
    files.clear();
    const std::optional<Directory> rendezvous_root =
        rendezvous::find_uncached(target.root(), rendezvous_root_name(transaction));
    if (!rendezvous_root) return;
    for (const DirectoryItem& step : rendezvous_root->list()) {
      const std::optional<Directory> directory = rendezvous_root->find_directory(step.name);
      std::optional<Directory> found =
          directory ? directory->find_directory(rendezvous::part_log_directory) : std::nullopt;
      if (!found) continue;
      const auto logs = std::make_shared<const Directory>(std::move(*found));
      for (DirectoryItem& item : logs->list()) {
        if (!item.name.ends_with(unfinished_output_log_suffix))
          files.emplace_back(logs, std::move(item.name));
      }
    }
  });
  std::vector<ManifestContents> logs(files.size());
  target.pool().for_each(files.size(), [&](size_t i) {
    unless_deleted(target, [&] {
      logs[i] = decode_manifest(rendezvous::read_file(*files[i].first, files[i].second), with_outputs);
    });
  });
  return logs;
}

// Adds the logs of parts to a manifest's contents. The ids in different logs overlap, so each log gets its
// own range of ids. An old directory that several logs name gets a single id.
class PartLogMerger {
 public:
  explicit PartLogMerger(ManifestContents& contents) : contents_(contents) {
    for (const auto& [id, record] : contents.directories) known_[{record.parent, record.name}] = id;
  }

  void add(const ManifestContents& log) {
    offset_ += first_slot_of(1);
    ids_.clear();
    for (const auto& [id, record] : log.directories) {
      const InodeId number = directory(log, id);
      contents_.directories[number].may_hold_slots |= record.may_hold_slots;
    }
    for (const auto& [id, record] : log.outputs) ids_.try_emplace(id, offset_ + id);
    for (auto [id, record] : log.outputs) {
      for (InodeId* each : {&record.id, &record.parent, &record.staged_in, &record.hard_link_of})
        *each = renumbered(*each);
      contents_.outputs[record.id] = record;
    }
  }

 private:
  // An id that the log does not define belongs to the root, or to a directory that the coordinator has
  // staged.
  [[nodiscard]] InodeId renumbered(InodeId id) const { return ids_.contains(id) ? ids_.at(id) : id; }

  // Adds an old directory and its ancestors to the contents, and returns the directory's new id.
  InodeId directory(const ManifestContents& log, InodeId id) {
    std::vector<const DirectoryRecord*> chain;
    for (InodeId at = id; at != root_inode && !ids_.contains(at); at = chain.back()->parent)
      chain.push_back(&log.directories.at(at));
    for (; !chain.empty(); chain.pop_back()) {
      const DirectoryRecord& record = *chain.back();
      const InodeId parent = renumbered(record.parent);
      const InodeId number = known_.try_emplace({parent, record.name}, offset_ + record.id).first->second;
      contents_.directories.try_emplace(number, DirectoryRecord{number, parent, record.name});
      ids_[record.id] = number;
    }
    return ids_.at(id);
  }

  ManifestContents& contents_;
  std::map<std::pair<InodeId, std::string>, InodeId> known_;  // This finds a directory by parent and name.
  std::map<InodeId, InodeId> ids_;  // This maps the ids of the current log to their new values.
  InodeId offset_ = 0;
};

}  // namespace

void add_unmerged_records(OpenTarget& target, std::string_view transaction, WithOutputs with_outputs,
                          ManifestContents& contents) {
  const std::vector<ManifestContents> logs = read_logs(target, transaction, with_outputs);
  if (!logs.empty()) {
    PartLogMerger merger(contents);
    for (const ManifestContents& log : logs) merger.add(log);
  }
  if (with_outputs == WithOutputs::no || contents.changes) return;
  list_current_outputs(target, std::string(transaction), contents);
}

}  // namespace canny
