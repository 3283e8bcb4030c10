// How the nodes of one step and the coordinator hear of each other: through a directory on the target, the
// roll. doc/nodes.md gives its layout.
//
// Each party keeps one empty file whose name is all that it has to say, so one listing reads a thousand of
// them. No mark is durable, since only the coordinator decides, and a transaction without one is rolled
// back. For the same reason it is safe to give up on a party that has been silent for long.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "txn/base/error.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/multinode_layout.hpp"

namespace canny {

// What all parties of a step know beforehand.
struct StepParameters {
  std::string transaction;
  PartNumber first = 1;
  uint32_t parts = 0;
  Duration timeout{};  // the silence after which a party counts as lost

  // Between signs of life. It grows with the number of parts, so that the load on the target does not.
  [[nodiscard]] Duration period() const;
  [[nodiscard]] Duration longest_silence() const;
};

struct Heartbeat {
  enum class Phase : uint8_t {
    running,
    stopping,  // the coordinator's: end your tasks
    ended,     // all that the tasks wrote is on the target
    broken,    // it is not, and never will be
  };

  uint32_t seat = 0;  // the part's number, less the first
  Phase phase = Phase::running;
  uint64_t beat = 0;
  uint32_t wait_status = 0;  // of the first task that failed
  uint32_t task = 0;         // its rank
  std::string node_name;

  [[nodiscard]] bool is_final() const { return phase >= Phase::ended; }
  [[nodiscard]] std::string text() const;
  // Throws an Error for one of another version.
  static std::optional<Heartbeat> parse(const std::string& text);
};

// Counts only time in which the listener could hear: not an outage of the target, nor a suspension.
class SilenceTimer {
 public:
  // Call it after each successful look. Returns how long the beat has stood still.
  Duration note(uint64_t beat, Duration period);

 private:
  uint64_t beat_ = 0;
  Duration length_{};
  Clock::time_point looked_ = Clock::now();
};

// A directory of marks, and this process's own in it.
class HeartbeatDirectory {
 public:
  explicit HeartbeatDirectory(Directory directory) : directory_(std::move(directory)) {}

  // One that is being changed may be missing.
  [[nodiscard]] std::vector<Heartbeat> read() const;
  // Replaces this process's mark, with the next beat. Safe to repeat after a failure.
  void post(Heartbeat mark);

 private:
  Directory directory_;
  std::optional<Heartbeat> posted_;
  std::optional<Heartbeat> pending_;  // may have been posted
};

}  // namespace canny
