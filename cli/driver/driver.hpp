// How every command begins and ends a transaction, and what it tells the user on the way.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "cli/commands/command.hpp"
#include "cli/records/records.hpp"
#include "cli/report/progress.hpp"
#include "cli/report/receipt.hpp"
#include "txn/base/error.hpp"
#include "txn/transaction.hpp"

namespace canny {

// Resolved. Throws a usage Error if the caller cannot write there, or it lies in `covered`, the resolved
// directory that a job's view will cover.
Path usable_scratch(const Settings& settings, const std::optional<Path>& covered);

// From the settings and the site's limits, with the job described by the command line. Throws a usage Error
// for a target that the site forbids or an unusable scratch directory. The caller may adjust the result.
TransactionOptions transaction_options(const Invocation& invocation, const Path& target, WriterKind writer);

struct Ending {
  Disposition disposition = Disposition::commit;  // under --hold, `commit` means `hold`
  std::string reason;                             // opens the receipt: "time limit reached"
  int status = 0;                                 // the exit status, unless the output cannot be saved
};

// One thread at a time drives it, except that any may call checkpoint().
class Driver : Immovable {
 public:
  // Reports the caller's held and dead transactions in the target, and begins a new one.
  Driver(const Invocation& invocation, TransactionOptions options, PrivateNotes notes = {});
  ~Driver();

  [[nodiscard]] Transaction& transaction() { return *transaction_; }
  [[nodiscard]] Workspace& workspace() { return transaction_->workspace(); }
  [[nodiscard]] Receipt& receipt() { return receipt_; }

  // Shows progress from now on, not just during finish(). The fraction says how much of the input has been
  // read; another thread calls it until the transaction ends.
  void show_progress(Progress::Fraction fraction = {});

  // From now on the output is worth saving if the target hangs, although the transaction is not being ended
  // yet.
  void note_job_start() { rest_ = Transaction::UnshippedOutput::save; }

  // Transaction::checkpoint(), recorded. After an exception the job may go on if the standing is `open`.
  void checkpoint();

  // Ends the transaction, prints and records the receipt, and returns the exit status. A failure goes into
  // the receipt and is not thrown.
  int finish(const Ending& ending = {});

  // The same, after an error that makes the output worthless: rolls back.
  int abandon(const std::exception& error);

  // finish() in two steps, for work that must follow the commit and that the receipt should cover.
  Receipt& end(const Ending& ending = {});
  int report();

 private:
  void open_receipt();
  void dispose(Disposition disposition);
  int give_up(const Error& cause, const std::string& job_fate);
  void share_receipt();
  void print_outcome(const Receipt& receipt) const;
  void take_stock();

  const Invocation& invocation_;
  Records records_;
  std::string file_system_;
  unsigned best_workers_;
  Receipt receipt_;
  Clock::time_point began_ = Clock::now();
  std::mutex ending_;  // held by checkpoint() and end()
  // For the watchdog's thread.
  std::atomic<Transaction::UnshippedOutput> rest_ = Transaction::UnshippedOutput::drop;
  std::mutex shared_mutex_;  // guards the next
  Receipt shared_receipt_;
  std::unique_ptr<Transaction> transaction_;
  std::unique_ptr<Progress> progress_;
};

// A whole transaction for a tool: begins it, calls `stage`, and commits. If `stage` throws or Ctrl-C comes,
// it rolls back. `stage` should throw Cancelled once cancel_on_signals() is set. Leftovers, to which
// `after_commit` may add, make the status an I/O failure.
int transact(const Invocation& invocation, TransactionOptions options,
             const std::function<void(Driver&)>& stage,
             const std::function<void(CommitReport&)>& after_commit = {});

}  // namespace canny
