// A node's side of the protocol in doc/multinode-protocol.md. It joins one job step, posts the node's
// heartbeats, and watches those of the step coordinator.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "txn/base/mutex.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/multinode/heartbeat.hpp"

namespace canny {

// Only one thread may call the functions that are not const. The object runs a heartbeat thread of its own.
class StepParticipant : Immovable {
 public:
  enum class Instruction {
    proceed,
    stop,       // The coordinator asks this node to end its tasks.
    abandoned,  // The coordinator is gone, or no longer waits for this node.
  };

  // Waits until the coordinator has created the rendezvous directory, and joins the step. Throws Cancelled,
  // or an Error after the timeout. The heartbeat thread calls `on_instruction` whenever instruction()
  // changes.
  StepParticipant(const TargetOptions& target, StepParameters parameters, uint32_t index,
                  std::string node_name, std::function<void()> on_instruction);
  ~StepParticipant();

  [[nodiscard]] OpenTarget& target() { return *target_; }
  [[nodiscard]] const StepParameters& parameters() const { return parameters_; }
  [[nodiscard]] PartNumber part_number() const { return part_number_; }
  // Returns the rendezvous directory.
  [[nodiscard]] const Directory& directory() const { return *directory_; }
  // Returns false if the nodes write to the shared directory.
  [[nodiscard]] bool has_own_view() const { return has_own_view_; }
  [[nodiscard]] Instruction instruction() const { return instruction_; }

  // Tells the coordinator that a task has failed. A wait status of 0 is ignored, as is any later failure.
  void note_failure(uint32_t rank, int wait_status) EXCLUDES(mutex_);
  // Posts the node's last heartbeat. Throws if that fails, unless the rendezvous directory has been deleted.
  // In that case, instruction() becomes `abandoned`.
  void leave(Heartbeat::Phase phase) EXCLUDES(mutex_);
  // Waits until the transaction has ended or has no owner, or until the timeout has passed.
  void await_decision();

  // Opens another target of the transaction, which this node's client may have cached as missing.
  static std::unique_ptr<OpenTarget> open_further_target(const TargetOptions& target);

 private:
  void wait_for_coordinator(const TargetOptions& target);
  [[nodiscard]] bool try_to_find_coordinator(const TargetOptions& target);
  [[nodiscard]] Instruction read_instruction();
  void exchange_heartbeats(const Heartbeat& heartbeat);
  void run_heartbeat_thread() EXCLUDES(mutex_);
  void stop_heartbeat_thread() EXCLUDES(mutex_);

  const StepParameters parameters_;
  const PartNumber part_number_;
  const std::function<void()> on_instruction_;
  std::unique_ptr<OpenTarget> target_;
  std::optional<Directory> directory_;
  bool has_own_view_ = false;
  std::atomic<Instruction> instruction_ = Instruction::proceed;

  // While the heartbeat thread runs, no other thread uses these fields.
  std::optional<HeartbeatDirectory> coordinator_heartbeats_;
  std::optional<HeartbeatDirectory> node_heartbeats_;
  uint64_t coordinator_sequence_ = 0;
  SilenceTimer coordinator_silence_;

  Mutex mutex_;
  ConditionVariable wakeup_;
  Heartbeat heartbeat_ GUARDED_BY(mutex_);
  bool has_unposted_failure_ GUARDED_BY(mutex_) = false;
  bool is_leaving_ GUARDED_BY(mutex_) = false;

  std::thread heartbeat_thread_;
};

}  // namespace canny
