// The heartbeats by which the step coordinator and the nodes of one job step watch each other. They are files
// in the step's rendezvous directory, which doc/multinode-protocol.md describes.
//
// A heartbeat is an empty file whose name carries all the information, so one listing reads the heartbeats of
// a thousand nodes. Heartbeats are not synced. That is safe because only the coordinator decides the outcome,
// and a transaction that loses its coordinator is rolled back. For the same reason, it is safe to treat a
// process as lost once it has been silent for a long time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/format/multinode_layout.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// The coordinator and all nodes of a step know these values before the step starts.
struct StepParameters {
  std::string transaction;
  PartNumber first_part = 1;
  uint32_t parts = 0;
  Duration timeout{};  // A process counts as lost after it has been silent for this long; see max_silence().

  // Returns the time between heartbeats. It grows with the number of parts, so that the load on the target
  // does not.
  [[nodiscard]] Duration heartbeat_interval() const;
  // Returns `timeout`, or several heartbeat intervals if those are longer.
  [[nodiscard]] Duration max_silence() const;
};

struct Heartbeat {
  enum class Phase : uint8_t {
    running,
    stopping,  // The coordinator asks the nodes to end their tasks.
    ended,     // Everything that the node's tasks wrote is on the target.
    broken,    // The node's output will never be complete.
  };

  uint32_t index = 0;  // This is the part's number minus StepParameters::first_part.
  Phase phase = Phase::running;
  uint64_t sequence = 0;
  // These describe the first task that failed on the node.
  uint32_t wait_status = 0;
  uint32_t rank = 0;
  std::string node_name;

  [[nodiscard]] bool is_final() const { return phase >= Phase::ended; }
  [[nodiscard]] std::string file_name() const;
  // Returns nothing if the name is not that of a heartbeat. Throws an Error if the heartbeat belongs to
  // another version of the protocol.
  static std::optional<Heartbeat> parse(const std::string& file_name);
};

// Measures how long another process has been silent. An outage of the target, or a suspension of this
// process, adds at most two heartbeat intervals, because no heartbeat could be read during that time.
class SilenceTimer {
 public:
  // Call this after each successful listing. Returns how long the sequence number has stayed the same.
  Duration update(uint64_t sequence, Duration interval);

 private:
  uint64_t sequence_ = 0;
  Duration silence_{};
  Clock::time_point updated_at_ = Clock::now();
};

// A directory of heartbeats, one of which may belong to this process. Only one thread at a time may call.
class HeartbeatDirectory {
 public:
  explicit HeartbeatDirectory(Directory directory) : directory_(std::move(directory)) {}

  // Returns the heartbeats in the directory. A heartbeat that is being renamed may be missing.
  [[nodiscard]] std::vector<Heartbeat> read() const;
  // Creates or replaces this process's heartbeat, with the next sequence number. It is safe to repeat the
  // call after a failure.
  void post(Heartbeat heartbeat);

 private:
  Directory directory_;
  std::optional<Heartbeat> posted_;
  std::optional<Heartbeat> pending_;  // Posting this heartbeat reported a failure, but may have taken effect.
};

}  // namespace canny
