// Defines the interfaces through which the job library calls its user. The library decides when a transaction
// begins and how it ends. The front end, which is cli/commands/run.cpp, owns the settings and the receipts.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "job/api/error_report.hpp"
#include "job/api/options.hpp"
#include "txn/api/job_ending.hpp"
#include "txn/multi_target_transaction.hpp"

namespace canny {

// Holds data that canny needs again later but must not put on shared storage, such as a job's script. The
// notes may hold any bytes. They are saved with the receipt and never printed.
using PrivateNotes = std::map<std::string, std::string>;

// One glob of an option such as --temp.
struct GlobOption {
  std::string option;  // This is the option's name, without dashes.
  std::string glob;
};

// Says how a transaction should end, and why.
struct TransactionEnding {
  Disposition disposition = Disposition::commit;  // Under --hold, the driver turns `commit` into `hold`.
  std::string reason;        // The receipt starts with this text, such as "time limit reached".
  int exit_status = 0;       // canny exits with this status, unless the output cannot be saved.
  bool has_job_run = false;  // The job's command was started.
  std::vector<GlobOption> unmatched_globs;
  JobEnding job_ending = JobEnding::other;
};

// Owns one transaction, ends it, and tells the user the outcome. One thread at a time may use a driver, but
// any thread may call checkpoint().
class TransactionDriver : Immovable {
 public:
  virtual ~TransactionDriver() = default;

  [[nodiscard]] virtual MultiTargetTransaction& transaction() = 0;

  // Tells the driver that the job is about to start. From then on the output is worth saving if the target
  // hangs, even before end() is called.
  virtual void note_job_start() = 0;
  // Tells the driver that the job has ended, although the workspace does not have all of its output yet. The
  // receipt then counts the wait, and what had shipped, from now and not from the call of end().
  virtual void note_job_end() = 0;
  // Tells the driver how the transaction should end, in case the target hangs before the call of end().
  virtual void expect_ending(const TransactionEnding& ending) = 0;

  // Makes the receipt name something that the job may have changed outside the transaction. A repetition is
  // ignored.
  virtual void note_bypass(const Problem& bypass) = 0;

  // Returns the file descriptor that the job must get in place of stdout, or -1. See StdoutRelay.
  [[nodiscard]] virtual int job_stdout() const = 0;

  // Commits the output so far, and reports that. After an exception, the job may go on only if the
  // transaction is still open. `file` has set the checkpoint off. It is empty if the job asked for one.
  virtual void checkpoint(const std::string& file) = 0;

  // Sets the error that report() prints, for a failure of canny's own while the job ran.
  virtual void set_error(ErrorReport error) = 0;

  // Returns true after set_error(), or if end() has failed.
  [[nodiscard]] virtual bool has_error() const = 0;

  // Commits, holds or rolls back the transaction. A failure is not thrown, but kept for report().
  virtual void end(const TransactionEnding& ending) = 0;

  // Saves and prints the receipt, and returns the exit status. Call it after end().
  virtual int report() = 0;
};

// Applies the user's settings and the site's limits. The methods may touch the target, so the library calls
// them only once it knows that this process needs a transaction.
class JobFrontEnd : Immovable {
 public:
  virtual ~JobFrontEnd() = default;

  // Returns the target at this path, with the number of workers and the timeouts that apply to it.
  [[nodiscard]] virtual TargetOptions make_target(const Path& path) const = 0;

  // Returns the options for a job's transaction in each of these targets. Throws a usage Error if the site
  // forbids a target, or if the scratch or rescue directory cannot be used.
  [[nodiscard]] virtual std::vector<TransactionOptions> transaction_options(
      const std::vector<Path>& targets) const = 0;

  // Runs `work`, and meanwhile shows the progress of a transaction that stages inputs in. `fraction_read`
  // says how much of the sources has been read, if that is known. Another thread calls it.
  virtual void show_stage_in(const Transaction& transaction,
                             const std::function<std::optional<double>()>& fraction_read,
                             const std::function<void()>& work) const = 0;

  // Runs `work`, and meanwhile shows the progress of copying in a target's content. In the result of
  // `progress`, the backlog is what is left to copy. Another thread calls it.
  virtual void show_seeding(const std::function<Statistics()>& progress,
                            const std::function<void()>& work) const = 0;

  // Begins a transaction, given the options for each target. The library calls this once for each attempt of
  // the job.
  [[nodiscard]] virtual std::unique_ptr<TransactionDriver> begin_transaction(
      std::vector<TransactionOptions> options, PrivateNotes notes) const = 0;
};

}  // namespace canny
