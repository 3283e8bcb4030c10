#include "txn/parts/round.hpp"

#include "txn/commit/logged_directories.hpp"
#include "txn/parts/handoff.hpp"
#include "txn/parts/part_logs.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

// A part that wakes up later then cannot hand in its changes, and so deletes what it has staged since.
void shut_out(const Directory& step, PartNumber part) {
  const Directory trees = step.open_directory(roll::trees);
  if (!trees.at(std::to_string(part)).exists()) trees.make_directory(std::to_string(part), S_IRWXU);
}

}  // namespace

Round::Round(Transaction& transaction, PartNumber first, uint32_t parts, Duration timeout)
    : works_(transaction.engine().works()) {
  muster_.emplace(works_.site, RollTerms{works_.manifest.id(), first, parts, timeout},
                  works_.stage != nullptr ? std::nullopt : std::optional(share_base()));
}

std::string Round::share_base() {
  ChangeTree& tree = works_.model.tree;
  TreeLock lock = tree.lock();
  tree.freeze(lock);
  const Finally thawed([&] { tree.thaw(); });
  works_.shipper.drain(lock);
  base_ = {tree.next_id(), tree.changes};
  return encode_handoff(tree, works_.manifest.id());
}

MergeReport Round::finish() {
  MergeReport report;
  if (works_.stage == nullptr) {
    std::set<PartNumber> others;
    for (uint32_t seat = 0; seat < muster_->terms().parts; ++seat) {
      if (!muster_->seats()[seat].is_whole()) others.insert(muster_->terms().first + seat);
    }
    if (!others.empty()) sweep(others);
    merge_whole_parts(report);
  }
  muster_->remove();
  return report;
}

void Round::merge_whole_parts(MergeReport& report) {
  const std::vector<Seat>& seats = muster_->seats();
  std::optional<Directory> trees;
  persist(works_.site.target(), [&] { trees = roll::find_afresh(muster_->directory(), roll::trees); });
  std::vector<std::string> snapshots(seats.size());
  works_.site.pool().for_each(seats.size(), [&](size_t i) {
    if (!seats[i].is_whole()) return;
    if (!trees) throw IoError(ENOENT, "find", "the other nodes' changes");
    persist(works_.site.target(),
            [&] { snapshots[i] = roll::read_file(*trees, std::to_string(muster_->terms().first + i)); });
  });
  for (size_t i = 0; i < seats.size(); ++i) {
    if (!seats[i].is_whole()) continue;
    const Handoff part(std::exchange(snapshots[i], {}), works_.manifest.id(), works_.scratch);
    merge_part(works_, part.tree, base_, seats[i].mark.node, report);
  }
}

// A part stages in the old directories that its log names, and in any that the coordinator had staged.
void Round::sweep(const std::set<PartNumber>& parts) {
  for (const PartNumber part : parts)
    persist(works_.site.target(), [&] { shut_out(muster_->directory(), part); });
  ChangeTree& tree = works_.model.tree;
  const std::string& id = works_.manifest.id();
  ManifestContents logged;
  add_other_nodes(works_.site, id, WithOutputs::no, logged);
  LoggedDirectories old(works_.site, logged);
  std::vector<std::function<SharedDirectory()>> places{[&] { return works_.site.shared_root(); }};
  for (const auto& [number, record] : logged.directories) {
    if (record.holds_slots) places.emplace_back([&old, each = number] { return old.find(each); });
  }
  TreeLock lock = tree.lock();
  tree.for_each([&](const Node& node) {
    if (!node.folder || node.is_old() || node.id >= base_.next_id) return;
    places.emplace_back([&, each = node.id] {
      TreeLock held = tree.lock();
      const bool is_staged = tree.find(each) != nullptr && tree.get(each).staging.place;
      return is_staged ? works_.model.locator.directory(held, each) : nullptr;
    });
  });
  lock.unlock();

  std::mutex mutex;
  std::map<size_t, std::vector<std::string>> slots;
  works_.site.pool().for_each(places.size(), [&](size_t i) {
    persist(works_.site.target(), [&] {
      const SharedDirectory directory = places[i]();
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
    const SharedDirectory directory = places[place]();
    delete_entries(works_.site, directory, names);
    directory->sync();  // before the logs go, since nothing else leads to these slots
  }
}

}  // namespace canny
