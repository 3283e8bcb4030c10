#include "txn/multinode/step_coordinator.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <utility>

#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/exec/tree_walk.hpp"

namespace canny {
namespace {

// After close(), a node counts as lost once it has been silent for this many heartbeat intervals.
constexpr int missed_heartbeats_after_close = 3;

Directory make_private_directory(const OpenTarget& target, const Directory& parent, const std::string& name) {
  std::optional<Directory> made;
  retry_transient(target.options(), [&] {
    parent.make_directory(name, S_IRWXU);
    made = parent.open_directory(name);
  });
  return std::move(*made);
}

Directory make_rendezvous_directory(const OpenTarget& target, const StepParameters& parameters) {
  const Directory all_steps =
      make_private_directory(target, target.root(), rendezvous_root_name(parameters.transaction));
  return make_private_directory(target, all_steps, std::to_string(parameters.first_part));
}

}  // namespace

StepCoordinator::StepCoordinator(OpenTarget& target, StepParameters parameters,
                                 const std::optional<std::string>& base)
    : target_(target),
      parameters_(std::move(parameters)),
      directory_(make_rendezvous_directory(target, parameters_)),
      node_heartbeats_(make_private_directory(target, directory_, rendezvous::node_heartbeat_directory)),
      peers_(parameters_.parts) {
  if (base) {
    make_private_directory(target, directory_, rendezvous::part_log_directory);
    make_private_directory(target, directory_, rendezvous::part_snapshot_directory);
    retry_transient(target.options(), [&] {
      rendezvous::write_file(directory_, rendezvous::base_snapshot_file, *base);
      // A rollback after a power cut must still find the logs, so each directory above them is synced.
      directory_.sync();
      directory_.open_directory("..").sync();
      target.root().sync();
    });
  }
  // The coordinator's first heartbeat comes last, because it tells the nodes that everything else exists.
  coordinator_heartbeats_.emplace(
      make_private_directory(target, directory_, rendezvous::coordinator_heartbeat_directory));
  retry_transient(target.options(), [&] { coordinator_heartbeats_->post(heartbeat_); });
  next_heartbeat_at_ = Clock::now() + parameters_.heartbeat_interval();
}

bool StepCoordinator::is_over() const { return std::ranges::all_of(peers_, &PeerState::is_over); }

void StepCoordinator::request_stop() {
  if (heartbeat_.phase == Heartbeat::Phase::stopping) return;
  heartbeat_.phase = Heartbeat::Phase::stopping;
  next_heartbeat_at_ = {};
}

void StepCoordinator::close() {
  is_closed_ = true;
  request_stop();
}

void StepCoordinator::poll() {
  try {
    read_heartbeats();
    last_read_at_ = Clock::now();
    if (Clock::now() < next_heartbeat_at_ || is_over()) return;
    coordinator_heartbeats_->post(heartbeat_);
    // The next heartbeat is due a little early, so that a caller who polls once per interval never skips one.
    next_heartbeat_at_ = Clock::now() + parameters_.heartbeat_interval() * 3 / 4;
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    const bool has_timed_out = (heartbeat_.phase == Heartbeat::Phase::stopping || error.code() == ESTALE) &&
                               since(last_read_at_) > parameters_.max_silence();
    if (has_timed_out || error.code() == ENOENT) throw;
  }
}

void StepCoordinator::read_heartbeats() {
  for (Heartbeat& heartbeat : node_heartbeats_.read()) {
    if (heartbeat.index >= peers_.size()) continue;
    PeerState& peer = peers_[heartbeat.index];
    if (!peer.is_over() && heartbeat.sequence > peer.heartbeat.sequence)
      peer.heartbeat = std::move(heartbeat);
  }
  const Duration interval = parameters_.heartbeat_interval();
  const Duration limit = is_closed_ ? missed_heartbeats_after_close * interval : parameters_.max_silence();
  for (PeerState& peer : peers_) {
    if (!peer.is_over()) peer.is_lost = peer.silence.update(peer.heartbeat.sequence, interval) >= limit;
  }
}

void StepCoordinator::remove_directory() {
  const std::string root_name = rendezvous_root_name(parameters_.transaction);
  std::optional<Directory> all_steps;
  retry_transient(target_.options(), [&] { all_steps = target_.root().open_directory(root_name); });
  delete_entries(target_, std::make_shared<const Directory>(std::move(*all_steps)),
                 {std::to_string(parameters_.first_part)});
  try {
    retry_transient(target_.options(), [&] { target_.root().remove_directory(root_name); });
  } catch (const IoError& error) {
    // These two errors only mean that another step is still running.
    if (error.code() != ENOTEMPTY && error.code() != EEXIST) throw;
  }
  // A power cut must not bring the logs back, because they list output that has been merged or deleted.
  retry_transient(target_.options(), [&] { target_.root().sync(); });
}

void delete_entries(OpenTarget& target, const DirectoryRef& parent, const std::vector<std::string>& names) {
  std::vector<WalkRoot> roots;
  roots.reserve(names.size());
  for (const std::string& name : names) roots.push_back({[&] { return parent; }, 0, name});
  const std::vector<WalkEntry> leftovers = delete_trees(target, roots, OnUnwritableDirectory::override);
  if (!leftovers.empty())
    throw IoError(leftovers.front().error, "remove", names[leftovers.front().root_index]);
}

}  // namespace canny
