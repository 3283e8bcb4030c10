// Defines the receipt, which says how a transaction ended, and prints it as text or as JSON.
#pragma once

#include <exception>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/report/checkpoints.hpp"
#include "cli/report/output_format.hpp"
#include "job/api/error_report.hpp"
#include "job/api/front_end.hpp"
#include "txn/transaction.hpp"

namespace canny {

// A tool's transaction has this label if it commits into a job's transaction. The value is the id of the
// job's transaction.
constexpr const char* enclosing_job_label = "within";

// The transaction of `canny undo` has this label. The value is the id of the transaction that it undoes.
constexpr const char* undoes_label = "undoes";

// A transaction that is held because of --hold has this reason in its manifest. Its receipt has no reason.
constexpr const char* asked_to_hold = "--hold was given";

struct Receipt {
  std::string id;
  Path target;
  JobDescription job;
  std::string host;
  Timestamp began;
  PrivateNotes notes;

  TransactionStatus outcome = TransactionStatus::open;
  std::string reason;  // This says why it ended in this way. It is empty after a plain success.
  int exit_status = 0;
  std::optional<ErrorReport> error_report;
  Path saved_in;  // If the transaction is stalled, its unshipped output is here.

  Statistics statistics;
  Duration elapsed{};                   // This is the time since the transaction began.
  Duration waited{};                    // This is the time for the final drain and the commit.
  std::optional<double> shipped_early;  // This fraction had shipped when the job ended.
  CommitReport report;
  std::vector<std::string> incomplete;  // An export found these files unfinished.
  std::vector<Problem> bypassed;        // The job changed these paths outside the transaction, so they stay.
  std::vector<GlobOption> unmatched_globs;
  std::string hint;  // This is advice about a probable mistake.
  bool follows_checkpoint = false;
  Checkpoints checkpoints;  // `statistics` does not include these.
  JobEnding job_ending = JobEnding::other;
  std::chrono::seconds keep_old{};
  // This is set if a rollback has kept evidence. It lists the files whose ends are part of that.
  std::optional<std::vector<std::string>> evidence;
  std::vector<Path> other_targets;  // These follow `target`, if the transaction has several.
  std::string endpoint;             // This is the URL of the server, if the target is in S3.

  // The following fields are not saved in a receipt file.
  Path destination;  // A tool was asked to create or fill this path, which may be below the target.
  Path found_in;     // A command has found the transaction in this target, which need not be the first.
  bool is_indexed = true;
  bool has_full_statistics = true;     // The statistics cover all of the output.
  bool can_reach_saved_output = true;  // This node sees `saved_in`.
  bool is_undo_incomplete = false;     // An earlier command found that an undo was incomplete.

  [[nodiscard]] std::vector<Path> targets() const;
  void set_targets(const std::vector<Path>& all);

  // Notes that some output has been published as a checkpoint.
  void add_checkpoint(Checkpoint checkpoint, const Statistics& published);

  // Keeps the first failure, which is the cause and gives the exit status. A later failure is only logged.
  void note_failure(const std::exception& error);
  [[nodiscard]] bool has_ended() const {
    return outcome == TransactionStatus::committed || outcome == TransactionStatus::rolled_back;
  }
  // Returns true if the transaction has ended, and has published something whose old versions it has kept.
  [[nodiscard]] bool has_kept_versions() const {
    return keep_old.count() > 0 && has_ended() &&
           (outcome == TransactionStatus::committed || follows_checkpoint);
  }
  // Sets a failing exit status if a tool has left something that it should have removed. For a job, leftovers
  // are only hidden files, and are no failure.
  void fail_for_leftovers();
};

// Returns the command line of a job or tool, quoted for the shell.
std::string describe_command(const JobDescription& job);

// Returns the escaped paths of all targets, in the form "a, b and c".
std::string name_targets(const Receipt& receipt);

// Returns lines for stderr, without the program's name. They give the outcome, the amount of output, and what
// to type next.
std::string describe(const Receipt& receipt);

// Prints JSON to stdout, and text to stderr. The text is always printed if something went wrong. After a
// success it is printed only in text format, and not under --quiet.
void print(const Receipt& receipt, OutputFormat format);

}  // namespace canny
