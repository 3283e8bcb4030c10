// The coordinator's side of a roll.
#pragma once

#include "txn/multinode/heartbeat.hpp"

namespace canny {

struct PeerState {
  Heartbeat mark;  // with no beat until the part has been heard of
  bool is_lost = false;
  SilenceTimer silence;

  [[nodiscard]] bool is_over() const { return is_lost || mark.is_final(); }
  [[nodiscard]] bool is_whole() const { return mark.phase == Heartbeat::Phase::ended; }
  [[nodiscard]] bool has_gone_wrong() const { return mark.wait_status != 0 || (is_over() && !is_whole()); }
};

// For one thread at a time.
class StepCoordinator : Immovable {
 public:
  // On return the parts can join. They have views if there is a base, and otherwise share the stage.
  StepCoordinator(OpenTarget& target, StepParameters terms, const std::optional<std::string>& base);

  [[nodiscard]] const StepParameters& terms() const { return terms_; }
  [[nodiscard]] const Directory& directory() const { return directory_; }
  [[nodiscard]] const std::vector<PeerState>& seats() const { return seats_; }
  [[nodiscard]] bool is_over() const;

  // Reads the marks, and gives a sign of life if one is due. A failing target is waited out.
  void poll();
  // From the next poll on, asks the parts to end their tasks.
  void halt();
  // No part can start any more, and those that still run should not: a short silence is enough now.
  void expect_no_more();

  // Deletes the roll. A part that finds it gone deletes what it has staged.
  void remove();

 private:
  void read_marks();

  OpenTarget& target_;
  const StepParameters terms_;
  Directory directory_;
  std::optional<HeartbeatDirectory> lead_;
  std::optional<HeartbeatDirectory> marks_;
  std::vector<PeerState> seats_;

  Heartbeat own_;
  Clock::time_point next_beat_;
  Clock::time_point last_success_ = Clock::now();
  bool is_closed_ = false;
};

// Deletes entries of one directory with all below them, or throws.
void delete_entries(OpenTarget& target, const DirectoryRef& parent, const std::vector<std::string>& names);

}  // namespace canny
