// How the shipper mends a staged copy that is not as it left it, or cannot be renamed as the job asks.
#include <algorithm>

#include "txn/base/log.hpp"
#include "txn/commit/location.hpp"
#include "txn/commit/publisher.hpp"
#include "txn/ship/audit.hpp"
#include "txn/ship/shipper.hpp"
#include "txn/tree/staged_copy.hpp"

namespace canny {

// A repair lists all staged directories, so failures that keep coming get it at most a tenth of the time.
void Shipper::repair_if_due(TreeLock& lock) {
  constexpr Duration shortest_pause = std::chrono::milliseconds(200);
  if (!repairs_.is_wanted || Clock::now() < repairs_.not_before) return;
  const Clock::time_point start = Clock::now();
  repairs_.is_running = true;
  ++waiting_for_lull_;
  progress_.wait(lock, [&] { return busy_ == 0 || is_stopped_; });
  repairs_.is_wanted = false;
  repairs_.error.reset();
  try {
    if (!is_stopped_) repair(lock);
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    repairs_.error = error;
  } catch (const std::exception&) {
    if (!fatal_) fatal_ = std::current_exception();
  }
  --waiting_for_lull_;
  repairs_.is_running = false;
  repairs_.not_before = Clock::now() + std::max(shortest_pause, 10 * since(start));
  progress_.notify_all();
}

void Shipper::repair(TreeLock& lock) {
  std::vector<NodeId> affected = restage_unmovable_directories();
  if (start_ != Start::part) {
    const bool is_deleted = (Unlocked(lock), is_target_deleted(model_.site));
    if (!is_deleted) logbook_.restore_manifest(lock);
    hedger_.call_off_all();
    const std::vector<NodeId> vanished = audit_staged_entries(model_, lock, placement_);
    repairs_.is_target_deleted = is_deleted;
    if (!vanished.empty() && repairs_.rounds++ == 0 && !is_deleted)
      log::warning(
          "something has deleted hidden output from the target; canny ships again what it still has");
    affected.insert(affected.end(), vanished.begin(), vanished.end());
  }
  if (affected.empty()) return;
  if (step_log_ != nullptr) step_log_->record_all();
  for (const NodeId id : affected) {
    if (Node* node = tree_.find(id)) logbook_.record(*node);
  }
  repairs_.has_found_work = true;
  troubles_.hurry();
  tree_.for_each([&](Node& node) { wake(node); });
}

// Each directory of the tree is made afresh at its new place. The files then follow one by one, as copies.
std::vector<NodeId> Shipper::restage_unmovable_directories() {
  std::vector<NodeId> restaged;
  for (const NodeId id : std::exchange(repairs_.unmovable, {})) {
    if (tree_.find(id) != nullptr) restaged.push_back(id);
  }
  for (size_t i = 0; i < restaged.size(); ++i) {
    Node& directory = tree_.get(restaged[i]);
    for (const auto& [text, name] : directory.folder->names) {
      if (name.node->folder && name.node->staging.place.directory == &directory)
        restaged.push_back(name.node->id);
    }
  }
  for (const NodeId id : restaged) {
    if (Node* directory = tree_.find(id)) abandon_staged_copy(model_, *directory);
  }
  return restaged;
}

void Shipper::request_repair() {
  repairs_.is_wanted = true;
  alarm_.notify_one();
}

void Shipper::drain_and_verify(TreeLock& lock) {
  constexpr unsigned most_rounds_in_drain = 5;
  repairs_.most_rounds = repairs_.rounds + most_rounds_in_drain;
  const Finally unlimited([&] { repairs_.most_rounds = UINT_MAX; });
  const Clock::time_point start = Clock::now();
  do {
    drain(lock);
    is_draining_ = true;
    const Finally over([&] { is_draining_ = false; });
    repairs_.has_found_work = false;
    repairs_.not_before = {};
    request_repair();
    while (repairs_.is_wanted || repairs_.is_running) wait_for_progress(lock, start);
    throw_if_hopeless();
    if (repairs_.error) throw IoError(*repairs_.error);
  } while (repairs_.has_found_work || !is_idle());

  std::vector<Problem> lost;
  tree_.for_each([&](const Node& node) {
    const bool is_output =
        node.is_old() ? node.is_edited && node.attributes.links > 0 : node.lasting_name() != nullptr;
    if (is_output && is_behind(node))
      lost.push_back(
          {ChangeTree::path_of(node), node.has_lost_bytes() ? lost_new_version : "was damaged in scratch"});
  });
  std::ranges::sort(lost, {}, &Problem::path);
  if (!lost.empty()) throw DataLoss(std::move(lost));
}

void Shipper::throw_if_hopeless() const {
  if (fatal_) std::rethrow_exception(fatal_);
  const std::string path = model_.site.target().path.native();
  if (repairs_.is_target_deleted) throw TargetDeleted(path);
  if (repairs_.rounds > repairs_.most_rounds)
    throw IoError(ENOENT, "write to", path, "something keeps deleting canny's hidden names there");
}

}  // namespace canny
