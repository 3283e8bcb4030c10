// The step coordinator's side of the protocol in doc/multinode-protocol.md. It creates the rendezvous
// directory of one job step, and watches the heartbeats of the step's nodes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "txn/exec/open_target.hpp"
#include "txn/multinode/heartbeat.hpp"

namespace canny {

// What the coordinator knows about one node of the step.
struct PeerState {
  Heartbeat heartbeat;  // This is the latest one. Its sequence number is 0 until the node has joined.
  bool is_lost = false;
  SilenceTimer silence;

  [[nodiscard]] bool is_over() const { return is_lost || heartbeat.is_final(); }
  // Returns true if all of the node's output is on the target.
  [[nodiscard]] bool is_complete() const { return heartbeat.phase == Heartbeat::Phase::ended; }
  // Returns true if one of the node's tasks has failed, or if the node's output will never be complete.
  [[nodiscard]] bool has_failed() const {
    return heartbeat.wait_status != 0 || (is_over() && !is_complete());
  }
};

// Only one thread at a time may call.
class StepCoordinator : Immovable {
 public:
  // On return, the nodes can join. If `base` has a value, each node starts a view of its own from that
  // snapshot. Otherwise the nodes write to the shared directory.
  StepCoordinator(OpenTarget& target, StepParameters parameters, const std::optional<std::string>& base);

  [[nodiscard]] const StepParameters& parameters() const { return parameters_; }
  // Returns the rendezvous directory.
  [[nodiscard]] const Directory& directory() const { return directory_; }
  // Returns the state of each node, in the order of Heartbeat::index.
  [[nodiscard]] const std::vector<PeerState>& peers() const { return peers_; }
  // Returns true if every node has left the step or is lost.
  [[nodiscard]] bool is_over() const;

  // Reads the nodes' heartbeats, and posts the coordinator's own if it is due. Most errors of the target are
  // only logged, so that the step survives an outage. ENOENT is thrown at once. After max_silence() without a
  // successful listing, ESTALE is thrown too, and so is any error if a stop has been requested.
  void poll();
  // Asks the nodes to end their tasks. The next poll() posts the request.
  void request_stop();
  // Call this when no more nodes can join, and none should still be running. It requests a stop, and a node
  // then counts as lost after a much shorter silence.
  void close();

  // Deletes the rendezvous directory, and syncs the target's root. A node that finds the directory missing
  // deletes what it has staged.
  void remove_directory();

 private:
  void read_heartbeats();

  OpenTarget& target_;
  const StepParameters parameters_;
  Directory directory_;
  std::optional<HeartbeatDirectory> coordinator_heartbeats_;
  HeartbeatDirectory node_heartbeats_;
  std::vector<PeerState> peers_;

  Heartbeat heartbeat_;
  Clock::time_point next_heartbeat_at_;
  Clock::time_point last_read_at_ = Clock::now();
  bool is_closed_ = false;
};

// Deletes the named entries of one directory, with everything below them. Throws if any entry remains.
void delete_entries(OpenTarget& target, const DirectoryRef& parent, const std::vector<std::string>& names);

}  // namespace canny
