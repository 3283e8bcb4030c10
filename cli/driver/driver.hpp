// Begins and ends the transaction of every command that writes, shows its progress, and saves and prints its
// receipt.
#pragma once

#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/arguments/command.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "cli/report/progress.hpp"
#include "cli/report/receipt.hpp"
#include "job/api/error_report.hpp"
#include "job/api/front_end.hpp"
#include "job/api/options.hpp"
#include "job/launch/stdout_relay.hpp"
#include "txn/base/error.hpp"
#include "txn/base/mutex.hpp"
#include "txn/multi_target_transaction.hpp"

namespace canny {

// One thread at a time may use a driver, but any thread may call checkpoint(). While the driver exists, it is
// the Watchdog's handler.
class CliDriver final : public TransactionDriver {
 public:
  // Deals with the user's earlier transactions in the targets, and then begins a new transaction.
  // `options` has one element for each target.
  CliDriver(const Invocation& invocation, std::vector<TransactionOptions> options, PrivateNotes notes = {});
  ~CliDriver() override;

  [[nodiscard]] MultiTargetTransaction& transaction() override { return *transaction_; }
  [[nodiscard]] Workspace& workspace(size_t target = 0) { return transaction_->branch(target).workspace(); }
  [[nodiscard]] Receipt& receipt() { return receipt_; }

  // Shows progress from now on, and not only during end(). `fraction` says how much of the input has been
  // read. Another thread calls it until the transaction ends.
  void show_progress(ProgressDisplay::Fraction fraction = {});

  // These implement TransactionDriver.
  void note_job_start() override;
  void note_job_end() override;
  void expect_ending(const TransactionEnding& ending) override;
  void note_bypass(const Problem& bypass) override;
  [[nodiscard]] int job_stdout() const override { return relay_ ? relay_->job_end() : -1; }
  void checkpoint(const std::string& file) override;
  void set_error(ErrorReport error) override { receipt_.error_report = std::move(error); }
  [[nodiscard]] bool has_error() const override { return receipt_.error_report.has_value(); }
  void end(const TransactionEnding& ending) override;
  int report() override;

  // Rolls back after an error that makes the output worthless, reports that, and returns the exit status.
  int roll_back_after_error(const std::exception& error);

 private:
  struct JobEnd {
    Clock::time_point time;
    Statistics statistics;
  };

  struct Tuning {
    std::string file_system;
    unsigned best_workers = 0;  // This number was best last time.
  };

  void save_open_receipt();
  [[nodiscard]] Evidence collect_evidence() const;
  void apply_disposition(Disposition disposition);
  int give_up(const Error& cause, const std::string& job_end_reason);
  void record_ending(const TransactionEnding& ending) REQUIRES(end_mutex_);
  void update_receipt_snapshot() EXCLUDES(snapshot_mutex_);
  [[nodiscard]] Receipt receipt_snapshot() EXCLUDES(snapshot_mutex_);
  void print_outcome(const Receipt& receipt);
  void add_hint_if_target_unused();
  void update_receipt_after_end();

  const Invocation& invocation_;
  const WriterKind writer_;
  ReceiptStore store_;
  std::vector<Tuning> tunings_;  // There is one for each target.
  Receipt receipt_;
  Clock::time_point began_;
  std::optional<Timestamp> job_start_;  // This is by the coarse clock that stamps files.
  std::optional<JobEnd> job_end_;

  Mutex end_mutex_;  // This keeps checkpoint() and end() from overlapping.
  std::map<std::string, std::string> bypasses_ GUARDED_BY(end_mutex_);  // Each path has its reason.
  // The watchdog's thread reads these fields. It uses the snapshot because it cannot safely read receipt_.
  std::atomic<Transaction::UnshippedOutput> unshipped_policy_ = Transaction::UnshippedOutput::drop;
  Mutex snapshot_mutex_;
  Receipt receipt_snapshot_ GUARDED_BY(snapshot_mutex_);
  std::optional<StdoutRelay> relay_;  // This is set if canny may print a result after a job's output.
  std::atomic<CommitPhase> phase_ = CommitPhase::shipping;
  std::unique_ptr<MultiTargetTransaction> transaction_;
  std::unique_ptr<ProgressDisplay> progress_;
};

// Runs a whole transaction for a tool: begins it, calls `write_output`, commits, and returns the exit status.
// If `write_output` throws or the user types Ctrl-C, it rolls back. `write_output` should throw Cancelled
// once the flag of cancel_on_signals() is set.
//
// `after_commit` runs after a successful commit, and may add leftovers to the report. If there are any
// leftovers, the exit status is that of an I/O failure.
int run_tool_transaction(const Invocation& invocation, std::vector<TransactionOptions> options,
                         const std::function<void(CliDriver&)>& write_output,
                         const std::function<void(CommitReport&)>& after_commit = {});

}  // namespace canny
