// A node's side of a roll.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "txn/multinode/heartbeat.hpp"

namespace canny {

// One thread drives it, and another of its own gives and watches the signs of life.
class StepParticipant : Immovable {
 public:
  enum class Call { go_on, stop, abandoned };

  // Waits until the coordinator has opened the roll, and joins. Throws Cancelled, or an Error after the
  // timeout. `on_call` is run on the other thread when call() changes.
  StepParticipant(const TargetOptions& target, StepParameters terms, uint32_t seat, std::string node_name,
                  std::function<void()> on_call);
  ~StepParticipant();

  [[nodiscard]] OpenTarget& target() { return *target_; }
  [[nodiscard]] const StepParameters& terms() const { return terms_; }
  [[nodiscard]] PartNumber number() const { return terms_.first + own_.seat; }
  [[nodiscard]] const Directory& directory() const { return *directory_; }
  // False if the nodes share the stage.
  [[nodiscard]] bool has_own_view() const { return has_own_view_; }
  // `abandoned` means that the coordinator is gone, or has given up on this part.
  [[nodiscard]] Call call() const { return call_; }

  // Only the first counts.
  void note_failure(uint32_t task, int wait_status);
  // Posts the last mark. Throws if the coordinator can no longer get it.
  void leave(Heartbeat::Phase phase);
  // Returns once the transaction's owner has let go of it, or the timeout has passed.
  void await_decision();

 private:
  [[nodiscard]] bool try_to_find(const TargetOptions& target);
  void keep_in_touch();
  [[nodiscard]] Call listen();
  void stop_reporting();

  const StepParameters terms_;
  const std::function<void()> on_call_;
  std::unique_ptr<OpenTarget> target_;
  std::optional<Directory> directory_;
  std::optional<HeartbeatDirectory> lead_;
  std::optional<HeartbeatDirectory> marks_;
  bool has_own_view_ = false;
  uint64_t lead_beat_ = 0;
  SilenceTimer silence_;
  std::atomic<Call> call_ = Call::go_on;

  std::mutex mutex_;  // guards the rest
  std::condition_variable news_;
  Heartbeat own_;
  bool has_news_ = false;
  bool is_leaving_ = false;
  std::thread thread_;
};

}  // namespace canny
