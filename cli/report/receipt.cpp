#include "cli/report/receipt.hpp"

#include <fmt/core.h>
#include <algorithm>

#include "cli/report/conflicts.hpp"
#include "cli/report/json_documents.hpp"
#include "cli/report/next_steps.hpp"
#include "cli/report/progress.hpp"
#include "job/api/labels.hpp"
#include "job/process/cancellation.hpp"
#include "job/text/format.hpp"
#include "job/text/print.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

std::string list_incomplete(const std::vector<std::string>& paths) {
  std::vector<Problem> problems;
  problems.reserve(paths.size());
  for (const std::string& path : paths)
    problems.push_back({path, "unfinished, so '.incomplete' is added to its name"});
  return list_problems("", problems);
}

std::string describe_commit(const Receipt& receipt) {
  const std::string target =
      receipt.destination.empty() ? name_targets(receipt) : escape(receipt.destination.string());
  const Statistics& statistics = receipt.statistics;
  if (const auto undone = receipt.job.labels.find(undoes_label); undone != receipt.job.labels.end())
    return fmt::format("undid {} in {}", escape(undone->second), target);
  if (!receipt.has_full_statistics) return fmt::format("committed {} to {}", receipt.id, target);
  if (statistics.entries == 0 && statistics.removed == 0) {
    return (receipt.follows_checkpoint ? "nothing more to commit to " : "nothing to commit to ") + target;
  }
  if (receipt.job.labels.contains(enclosing_job_label)) {
    return fmt::format("added {} in {} to the job's transaction, to be published when the job commits",
                       describe_contents(statistics), target);
  }
  std::string text = fmt::format(
      "{} {}{} to {} in {}", receipt.job.kind == "export" ? "exported" : "committed",
      receipt.report.skipped.empty() ? "" : "what did not conflict of ", describe_contents(statistics),
      target, format_duration(receipt.job.kind == "run" ? receipt.waited : receipt.elapsed));
  if (!receipt.shipped_early || *receipt.shipped_early < 0.01) return text;
  return fmt::format("{}; {}% had shipped before the job ended", text,
                     static_cast<int>(*receipt.shipped_early * 100));
}

// Says what is on the target if the transaction was not published.
std::string describe_target(const Receipt& receipt) {
  const std::string target = name_targets(receipt);
  if (receipt.is_undo_incomplete || (receipt.error_report && receipt.error_report->has_changed_target))
    return target + " could not be wholly restored";
  const bool is_one = receipt.other_targets.empty();
  const std::string subject = target + (is_one ? " is" : " are");
  if (receipt.follows_checkpoint)
    return subject + " as at the last checkpoint" +
           (receipt.bypassed.empty() ? "" : ", apart from the changes below");
  if (receipt.bypassed.empty()) return subject + " unchanged";
  return target + (is_one ? " has" : " have") + " only the changes below";
}

std::string describe_outcome(const Receipt& receipt) {
  const std::string target = name_targets(receipt);
  const std::string contents =
      receipt.has_full_statistics ? describe_contents(receipt.statistics) : "the output";
  const std::string target_state = describe_target(receipt);
  const bool rules_out_commit = receipt.error_report && receipt.error_report->rules_out_commit;
  switch (receipt.outcome) {
    case TransactionStatus::committed: return describe_commit(receipt);
    case TransactionStatus::held: return fmt::format("{} held as {}, {}", contents, receipt.id, target_state);
    case TransactionStatus::rolled_back:
      if (receipt.job.labels.contains(undoes_label)) return "nothing was undone, " + target_state;
      return fmt::format("rolled back {} of {}, {}", contents, receipt.id, target_state);
    case TransactionStatus::stalled:
      if (receipt.saved_in.empty())
        return fmt::format("only what had shipped is kept, as {}, {}", receipt.id, target_state);
      if (rules_out_commit) {
        return fmt::format(
            "nothing was published; what is left of {} is kept as {}\n  part of it is only in {} on {}",
            contents, receipt.id, escape(receipt.saved_in.string()), escape(receipt.host));
      }
      return fmt::format("{} kept as {}, {}\n  part of it is only in {} on {}", contents, receipt.id,
                         target_state, escape(receipt.saved_in.string()), escape(receipt.host));
    case TransactionStatus::half_published:
      return fmt::format("{} is half published in {}", receipt.id, target);
    case TransactionStatus::taken_over:
      return fmt::format("this process no longer has {}, and cannot say what became of it in {}", receipt.id,
                         target);
    case TransactionStatus::open: break;
  }
  return fmt::format("{} could not be ended, and remains hidden in {}", receipt.id, target);
}

std::string describe_evidence(const Receipt& receipt) {
  if (!receipt.evidence) return "";
  const size_t count = receipt.evidence->size();
  return fmt::format("\n  evidence, the list of what was discarded{}: canny show {}",
                     count == 0   ? ""
                     : count == 1 ? " and the end of " + escape(receipt.evidence->front())
                                  : fmt::format(" and the ends of {} files", count),
                     receipt.id);
}

std::string list_unmatched(const std::vector<GlobOption>& globs) {
  std::string text;
  for (const auto& [option, glob] : globs)
    text += fmt::format("\n  matched nothing: --{} {}", option, shell_quote(glob));
  return text;
}

}  // namespace

std::vector<Path> Receipt::targets() const {
  std::vector<Path> all{target};
  all.insert(all.end(), other_targets.begin(), other_targets.end());
  return all;
}

void Receipt::set_targets(const std::vector<Path>& all) {
  target = all.at(0);
  other_targets.assign(all.begin() + 1, all.end());
}

// Slurm runs a copy of the batch script, whose path means nothing to the user.
std::string describe_command(const JobDescription& job) {
  std::vector<std::string> command = job.command;
  if (!command.empty() && command.front().ends_with("/slurm_script") && job.labels.contains(label::script))
    command.front() = job.labels.at(label::script);
  return shell_join(command);
}

std::string name_targets(const Receipt& receipt) {
  std::string text = escape(receipt.target.native());
  for (const Path& other : receipt.other_targets)
    text += (&other == &receipt.other_targets.back() ? " and " : ", ") + escape(other.native());
  return text;
}

void Receipt::add_checkpoint(Checkpoint checkpoint, const Statistics& published) {
  checkpoint.time = Timestamp::now();
  checkpoint.published = {published.entries, published.removed, published.bytes};
  checkpoints.add(std::move(checkpoint));
  follows_checkpoint = true;
}

void Receipt::note_failure(const std::exception& error) {
  if (const auto* moved = dynamic_cast<const TargetMoved*>(&error);
      moved != nullptr && !moved->new_path().empty()) {
    std::vector<Path> all = targets();
    std::ranges::replace(all, moved->old_path(), moved->new_path());
    set_targets(all);
  }
  if (error_report) {
    log::warning("{}", describe(ErrorReport::from(error)));
    return;
  }
  error_report = ErrorReport::from(error);
  exit_status = error_report->exit_status;
}

void Receipt::fail_for_leftovers() {
  if (exit_status != 0 || job.kind == "run" || report.leftovers.empty()) return;
  exit_status = cancelling_signal() != 0 ? 128 + cancelling_signal() : static_cast<int>(ErrorKind::io);
}

std::string describe(const Receipt& receipt) {
  return (receipt.reason.empty() ? "" : receipt.reason + "; ") + describe_outcome(receipt) +
         list_problems("not removed: ", receipt.report.leftovers) +
         list_problems("copied, not linked: ", receipt.report.copied) +
         list_problems(receipt.job.labels.contains(undoes_label) ? "not undone: " : "not published: ",
                       receipt.report.skipped) +
         list_conflict_copies(receipt.report) + list_incomplete(receipt.incomplete) +
         (receipt.outcome == TransactionStatus::committed ? "" : list_problems("stays: ", receipt.bypassed)) +
         list_unmatched(receipt.unmatched_globs) + describe_evidence(receipt) +
         (receipt.hint.empty() ? "" : "\n  " + receipt.hint) + advice_on_shared_files(receipt) +
         describe(next_steps(receipt));
}

void print(const Receipt& receipt, OutputFormat format) {
  const bool went_wrong = receipt.exit_status != 0 || receipt.error_report || !receipt.reason.empty() ||
                          !receipt.report.leftovers.empty() || !receipt.report.copied.empty() ||
                          !receipt.report.skipped.empty() || !receipt.report.conflict_copies.empty() ||
                          !receipt.incomplete.empty() || !receipt.hint.empty();
  if (receipt.error_report) print_message(describe(*receipt.error_report));
  if (went_wrong || (format == OutputFormat::text && log::enabled(log::Level::notice)))
    print_message(describe(receipt));
  if (format == OutputFormat::json) print_line(to_json(receipt).dump());
}

}  // namespace canny
