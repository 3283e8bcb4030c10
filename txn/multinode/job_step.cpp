#include "txn/multinode/job_step.hpp"

#include "txn/exec/retry.hpp"
#include "txn/merge/tree_snapshot.hpp"
#include "txn/publish/logged_directories.hpp"
#include "txn/publish/part_logs.hpp"

namespace canny {
namespace {

// A part that wakes up later then cannot hand in its changes, and so deletes what it has staged since.
void shut_out(const Directory& step, PartNumber part) {
  const Directory trees = step.open_directory(rendezvous::trees);
  if (!trees.at(std::to_string(part)).exists()) trees.make_directory(std::to_string(part), S_IRWXU);
}

}  // namespace

JobStep::JobStep(Transaction& transaction, PartNumber first, uint32_t parts, Duration timeout)
    : works_(transaction.engine().works()) {
  coordinator_.emplace(works_.target, StepParameters{works_.manifest.id(), first, parts, timeout},
                       works_.stage != nullptr ? std::nullopt : std::optional(share_base()));
}

std::string JobStep::share_base() {
  ChangeTree& tree = works_.context.tree;
  TreeLock lock = tree.lock();
  tree.freeze(lock);
  const ScopeExit thawed([&] { tree.thaw(); });
  works_.shipper.drain(lock);
  base_ = {tree.next_id(), tree.changes};
  return encode_tree_snapshot(tree, works_.manifest.id());
}

MergeReport JobStep::finish() {
  MergeReport report;
  if (works_.stage == nullptr) {
    std::set<PartNumber> others;
    for (uint32_t seat = 0; seat < coordinator_->terms().parts; ++seat) {
      if (!coordinator_->seats()[seat].is_whole()) others.insert(coordinator_->terms().first + seat);
    }
    if (!others.empty()) sweep(others);
    merge_whole_parts(report);
  }
  coordinator_->remove();
  return report;
}

void JobStep::merge_whole_parts(MergeReport& report) {
  const std::vector<PeerState>& seats = coordinator_->seats();
  std::optional<Directory> trees;
  retry_transient(works_.target.options(),
                  [&] { trees = rendezvous::find_uncached(coordinator_->directory(), rendezvous::trees); });
  std::vector<std::string> snapshots(seats.size());
  works_.target.pool().for_each(seats.size(), [&](size_t i) {
    if (!seats[i].is_whole()) return;
    if (!trees) throw IoError(ENOENT, "find", "the other nodes' changes");
    retry_transient(works_.target.options(), [&] {
      snapshots[i] = rendezvous::read_file(*trees, std::to_string(coordinator_->terms().first + i));
    });
  });
  for (size_t i = 0; i < seats.size(); ++i) {
    if (!seats[i].is_whole()) continue;
    const TreeSnapshot part(std::exchange(snapshots[i], {}), works_.manifest.id(), works_.scratch);
    merge_part(works_, part.tree, base_, seats[i].mark.node_name, report);
  }
}

// A part stages in the old directories that its log names, and in any that the coordinator had staged.
void JobStep::sweep(const std::set<PartNumber>& parts) {
  for (const PartNumber part : parts)
    retry_transient(works_.target.options(), [&] { shut_out(coordinator_->directory(), part); });
  ChangeTree& tree = works_.context.tree;
  const std::string& id = works_.manifest.id();
  ManifestContents logged;
  add_other_nodes(works_.target, id, WithOutputs::no, logged);
  LoggedDirectories old(works_.target, logged);
  std::vector<std::function<DirectoryRef()>> places{[&] { return works_.target.shared_root(); }};
  for (const auto& [number, record] : logged.directories) {
    if (record.holds_slots) places.emplace_back([&old, each = number] { return old.find(each); });
  }
  TreeLock lock = tree.lock();
  tree.for_each([&](const Inode& inode) {
    if (!inode.dir || inode.is_old() || inode.id >= base_.next_id) return;
    places.emplace_back([&, each = inode.id] {
      TreeLock held = tree.lock();
      const bool is_staged = tree.find(each) != nullptr && tree.get(each).staging.location;
      return is_staged ? works_.context.opener.directory(held, each) : nullptr;
    });
  });
  lock.unlock();

  std::mutex mutex;
  std::map<size_t, std::vector<std::string>> slots;
  works_.target.pool().for_each(places.size(), [&](size_t i) {
    retry_transient(works_.target.options(), [&] {
      const DirectoryRef directory = places[i]();
      if (!directory) return;
      std::vector<std::string> names;
      for (DirectoryItem& item : directory->list()) {
        if (parts.contains(part_of_slot(item.name, id))) names.push_back(std::move(item.name));
      }
      const std::lock_guard guard(mutex);
      if (!names.empty()) slots[i] = std::move(names);
    });
  });
  for (const auto& [place, names] : slots) {
    const DirectoryRef directory = places[place]();
    delete_entries(works_.target, directory, names);
    directory->sync();  // before the logs go, since nothing else leads to these slots
  }
}

}  // namespace canny
