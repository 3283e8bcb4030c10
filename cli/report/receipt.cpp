#include "cli/report/receipt.hpp"

#include <fmt/core.h>

#include <new>
#include <system_error>

#include "cli/process.hpp"
#include "cli/report/documents.hpp"
#include "cli/report/progress.hpp"
#include "cli/report/words.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

constexpr size_t most_listed = 20;

std::string list(std::string_view label, const std::vector<Problem>& problems) {
  std::string text;
  for (size_t i = 0; i < std::min(problems.size(), most_listed); ++i) {
    text += fmt::format("\n  {}{}: {}", label, escape(problems[i].path), problems[i].reason);
  }
  if (problems.size() <= most_listed) return text;
  return fmt::format("{}\n  and {} more; --json lists them all", text,
                     format_count(problems.size() - most_listed));
}

std::string list_incomplete(const std::vector<std::string>& paths) {
  std::vector<Problem> problems;
  problems.reserve(paths.size());
  for (const std::string& path : paths)
    problems.push_back({path, "unfinished, so '.incomplete' is added to its name"});
  return list("", problems);
}

std::string committed(const Receipt& receipt) {
  const std::string target =
      escape((receipt.destination.empty() ? receipt.target : receipt.destination).string());
  const Statistics& statistics = receipt.statistics;
  if (!receipt.is_counted) return fmt::format("committed {} to {}", receipt.id, target);
  if (statistics.entries == 0 && statistics.removed == 0) {
    return (receipt.follows_checkpoint ? "nothing more to commit to " : "nothing to commit to ") + target;
  }
  if (receipt.job.labels.contains(enclosing_label)) {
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

std::string outcome(const Receipt& receipt) {
  const std::string target = escape(receipt.target.string());
  const std::string contents = receipt.is_counted ? describe_contents(receipt.statistics) : "the output";
  std::string as_before =
      target + (receipt.follows_checkpoint ? " is as at the last checkpoint" : " is unchanged");
  if (receipt.is_undo_incomplete || (receipt.mishap && receipt.mishap->has_changed_target))
    as_before = target + " could not be wholly restored";
  const bool rules_out_commit = receipt.mishap && receipt.mishap->rules_out_commit;
  switch (receipt.standing) {
    case TransactionStatus::committed: return committed(receipt);
    case TransactionStatus::held: return fmt::format("{} held as {}, {}", contents, receipt.id, as_before);
    case TransactionStatus::rolled_back:
      return fmt::format("rolled back {} of {}, {}", contents, receipt.id, as_before);
    case TransactionStatus::stalled:
      if (receipt.saved_in.empty())
        return fmt::format("only what had shipped is kept, as {}, {}", receipt.id, as_before);
      if (rules_out_commit) {
        return fmt::format(
            "nothing was published; what is left of {} is kept as {}\n  part of it is only in {} on {}",
            contents, receipt.id, escape(receipt.saved_in.string()), escape(receipt.host));
      }
      return fmt::format("{} kept as {}, {}\n  part of it is only in {} on {}", contents, receipt.id,
                         as_before, escape(receipt.saved_in.string()), escape(receipt.host));
    case TransactionStatus::half_published:
      return fmt::format("{} is half published in {}", receipt.id, target);
    case TransactionStatus::taken_over:
      return fmt::format("this process no longer has {}, and cannot say what became of it in {}", receipt.id,
                         target);
    case TransactionStatus::open: break;
  }
  return fmt::format("{} could not be ended, and remains hidden in {}", receipt.id, target);
}

bool has_conflict(const Receipt& receipt, const std::string& reason) {
  return receipt.mishap && std::ranges::count(receipt.mishap->conflicts, reason, &Problem::reason) > 0;
}

std::string next_steps(const Receipt& receipt) {
  // Without the index, an id alone would not be found from another directory.
  const std::string target = shell_word(receipt.target.string());
  const std::string id = receipt.is_indexed ? receipt.id : fmt::format("{} -t {}", receipt.id, target);
  switch (receipt.standing) {
    case TransactionStatus::committed:
    case TransactionStatus::rolled_back: return "";
    case TransactionStatus::stalled:
      if (receipt.saved_in.empty() || (receipt.mishap && receipt.mishap->rules_out_commit)) {
        const bool needs_from = !receipt.is_indexed && !receipt.saved_in.empty();
        return fmt::format("\n  save: canny export {0} DIR    discard: canny rollback {0}",
                           needs_from ? id + " --from " + shell_word(receipt.saved_in.string()) : id);
      }
      if (!receipt.is_indexed) {
        return fmt::format("\n  keep: canny commit {0} --from {1}    discard: canny rollback {0}", id,
                           shell_word(receipt.saved_in.string()));
      }
      [[fallthrough]];
    case TransactionStatus::held:
      if (has_conflict(receipt, lost_replacement))
        return fmt::format("\n  save: canny export {0} DIR    discard: canny rollback {0}", id);
      if (receipt.mishap && !receipt.mishap->conflicts.empty() && !has_conflict(receipt, lost_new_version)) {
        return fmt::format(
            "\n  keep: canny commit {0} --on-conflict=mine (or theirs)    discard: canny rollback {0}", id);
      }
      if (has_conflict(receipt, lost_new_version) || (receipt.mishap && !receipt.mishap->lost.empty()))
        return fmt::format(
            "\n  keep the rest: canny commit {0} --on-conflict=theirs    discard: canny rollback {0}", id);
      return fmt::format("\n  keep: canny commit {0}    discard: canny rollback {0}", id);
    case TransactionStatus::taken_over: return fmt::format("\n  see: canny status {}", target);
    case TransactionStatus::half_published:
      return fmt::format("\n  finish: canny recover {}    undo: canny rollback {}", target, id);
    case TransactionStatus::open: break;
  }
  return fmt::format("\n  clean up: canny recover {}", target);
}

}  // namespace

Mishap Mishap::from(const std::exception& error) {
  if (dynamic_cast<const Cancelled*>(&error) != nullptr && cancelling_signal() != 0) {
    return {error.what(), "", 128 + cancelling_signal()};
  }
  if (const auto* conflict = dynamic_cast<const Conflict*>(&error)) {
    return {error.what(), conflict->hint(), static_cast<int>(conflict->failure()), conflict->problems()};
  }
  if (const auto* known = dynamic_cast<const Error*>(&error)) {
    Mishap mishap{error.what(), known->hint(), static_cast<int>(known->failure())};
    if (const auto* loss = dynamic_cast<const DataLoss*>(&error)) mishap.lost = loss->problems();
    mishap.rules_out_commit = !mishap.lost.empty() || dynamic_cast<const TargetDeleted*>(&error) != nullptr;
    mishap.has_changed_target = dynamic_cast<const UndoIncomplete*>(&error) != nullptr;
    return mishap;
  }
  const int status = static_cast<int>(Failure::io);
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr)
    return {"out of memory", "give the job more memory", status};
  const auto* refusal = dynamic_cast<const std::system_error*>(&error);
  if (refusal != nullptr && refusal->code() == std::errc::resource_unavailable_try_again)
    return {"cannot start a thread: out of memory, or at the limit of processes", "check `ulimit -a`",
            status};
  return {escape(error.what()), "", status};
}

void Receipt::note_failure(const std::exception& error) {
  if (const auto* moved = dynamic_cast<const TargetMoved*>(&error);
      moved != nullptr && !moved->new_path().empty())
    target = moved->new_path();
  if (mishap) return log::warning("{}", describe(Mishap::from(error)));
  mishap = Mishap::from(error);
  status = mishap->status;
}

void Receipt::fail_for_leftovers() {
  if (status != 0 || job.kind == "run" || report.leftovers.empty()) return;
  status = cancelling_signal() != 0 ? 128 + cancelling_signal() : static_cast<int>(Failure::io);
}

std::string describe(const Mishap& mishap) {
  // The message names the first conflict.
  return mishap.message + (mishap.conflicts.size() > 1 ? list("", mishap.conflicts) : "") +
         (mishap.lost.size() > 1 ? list("", mishap.lost) : "") +
         (mishap.hint.empty() ? "" : "\n  " + mishap.hint);
}

std::string describe(const Receipt& receipt) {
  return (receipt.reason.empty() ? "" : receipt.reason + "; ") + outcome(receipt) +
         list("not removed: ", receipt.report.leftovers) +
         list("copied, not linked: ", receipt.report.copied) +
         list("not published: ", receipt.report.skipped) + list_incomplete(receipt.incomplete) +
         next_steps(receipt);
}

void print(const Receipt& receipt, Format format) {
  const bool went_wrong = receipt.status != 0 || receipt.mishap || !receipt.reason.empty() ||
                          !receipt.report.leftovers.empty() || !receipt.report.copied.empty() ||
                          !receipt.report.skipped.empty() || !receipt.incomplete.empty();
  if (receipt.mishap) print_message(describe(*receipt.mishap));
  if (went_wrong || (format == Format::text && log::enabled(log::Level::notice)))
    print_message(describe(receipt));
  if (format == Format::json) print_line(to_json(receipt).dump());
}

}  // namespace canny
