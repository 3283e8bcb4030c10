#include "cli/driver/continuation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "cli/driver/waiting.hpp"
#include "cli/lookup/endings.hpp"
#include "cli/lookup/messages.hpp"
#include "cli/report/display_state.hpp"
#include "cli/report/next_steps.hpp"
#include "job/api/labels.hpp"
#include "job/slurm/slurm_job.hpp"
#include "job/text/format.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

constexpr size_t max_runs_listed = 8;
// This is far longer than Slurm usually lets a job take to end.
constexpr Duration max_wait_for_earlier_run = std::chrono::minutes(10);

std::string name_of_job(const JobDescription& job) {
  const auto found = job.labels.find(label::job_name);
  return found == job.labels.end() ? "" : found->second;
}

// Returns "_17" for "81234_17", and an empty string for a job that is no task of an array.
std::string array_index_of(const std::string& slurm_job) {
  return slurm_job.substr(std::min(slurm_job.find('_'), slurm_job.size()));
}

// A target that failed at the job's end may have refused the manifest's last note, which may even withdraw an
// earlier one. A receipt that gives an ending or a reason was saved after all notes.
JobEnding ending_of(const FoundTransaction& found) {
  const bool has_last_word =
      found.receipt && (found.receipt->job_ending != JobEnding::other || !found.receipt->reason.empty());
  return has_last_word ? found.receipt->job_ending : found.stored->job_ending;
}

Error not_started(const std::string& cause, const std::string& hint, ErrorKind kind = ErrorKind::busy) {
  return {kind, "the job was not started, because " + cause, hint};
}

// Slurm starts a job that has --dependency=singleton as soon as it has sent SIGTERM to the one before. That
// one has yet to save its state, and its manifest does not show yet that it was interrupted.
bool is_being_interrupted(const StoredTransaction& stored) {
  if (!is_at_work(stored)) return false;
  if (stored.job_ending == JobEnding::interrupted) return true;
  const std::string slurm_job = slurm_job_of(stored.job);
  const std::string state = slurm_job.empty() ? "" : SlurmJobInfo::fetch(slurm_job).field("JobState");
  return !state.empty() && !is_active_state(state);
}

// Returns nothing if the transaction is not one to continue. It waits for one that is about to be held.
std::optional<FoundTransaction> settle(const TargetOptions& target, const StoredTransaction& listed,
                                       const ReceiptStore& store) {
  std::optional<StoredTransaction> stored = with_all_branches(target, listed);
  if (is_being_interrupted(*stored)) {
    stored = wait_until_ended(target, *stored, fmt::format("{}, an earlier run of this job,", listed.id),
                              max_wait_for_earlier_run);
    if (!stored) return std::nullopt;
    stored = with_all_branches(target, std::move(*stored));
    if (is_at_work(*stored)) {
      throw not_started(fmt::format("its earlier run {} is {}", listed.id, explain_state(*stored)),
                        "start the job again when that has ended");
    }
  }
  FoundTransaction found = with_receipt(target, *stored, store);
  const DisplayState state = display_state_of(*stored);
  const bool is_kept = state == DisplayState::held || state == DisplayState::stalled ||
                       state == DisplayState::half_published ||
                       (state == DisplayState::dead && stored->may_be_rescued_elsewhere);
  return is_kept && is_meant_to_continue(found) ? std::optional(std::move(found)) : std::nullopt;
}

std::vector<FoundTransaction> find_earlier_output(const std::vector<TransactionOptions>& targets,
                                                  const ReceiptStore& store) {
  std::vector<FoundTransaction> all;
  for (const TransactionOptions& options : targets) {
    for (const StoredTransaction& stored : transactions_in(options.target, FollowTargets::no)) {
      if (!is_same_job(stored.job, options.job) ||
          std::ranges::count(all, stored.id, &FoundTransaction::id) > 0)
        continue;
      if (std::optional<FoundTransaction> found = settle(options.target, stored, store))
        all.push_back(std::move(*found));
    }
  }
  return all;
}

Error several_runs_error(const std::vector<FoundTransaction>& all) {
  std::string hint = "commit or roll back all but one, and then start the job again:";
  for (size_t i = 0; i < std::min(all.size(), max_runs_listed); ++i) {
    const std::string job = slurm_job_of(all[i].job());
    hint += fmt::format("\n  {}began {}: canny show {}", job.empty() ? "" : "job " + escape(job) + ", ",
                        format_time(all[i].stored->began), all[i].reference());
  }
  return not_started(fmt::format("--continue could mean the output of {} earlier runs", all.size()), hint);
}

void require_saved_output_in_reach(const FoundTransaction& found) {
  const StoredTransaction& stored = *found.stored;
  if (stored.state != ManifestState::stalled && stored.state != ManifestState::open) return;
  const Receipt receipt = found.as_waiting_receipt();
  if (stored.state == ManifestState::stalled && receipt.can_reach_saved_output) return;
  const std::string discard = "discard it with: canny rollback " + found.reference();
  if (stored.host == Owner::this_process().host) {
    throw not_started(fmt::format("part of its earlier output {} is not to be found", found.id),
                      fmt::format("save the rest with: canny export {} DIR; {}", found.reference(), discard));
  }
  throw not_started(
      fmt::format("part of its earlier output {} lies on another node, {}", found.id, escape(stored.host)),
      fmt::format("start the job there, or publish the output there with: canny commit {}; {}",
                  found.reference(), discard));
}

}  // namespace

bool is_same_job(const JobDescription& earlier, const JobDescription& job) {
  if (earlier.kind != job.kind) return false;
  const std::string earlier_id = slurm_job_of(earlier);
  const std::string id = slurm_job_of(job);
  if (earlier_id.empty() || id.empty()) return earlier_id == id && earlier.command == job.command;
  return earlier_id == id || (!name_of_job(job).empty() && name_of_job(earlier) == name_of_job(job) &&
                              array_index_of(earlier_id) == array_index_of(id));
}

bool is_meant_to_continue(const FoundTransaction& found) {
  const JobEnding ending = ending_of(found);
  return ending == JobEnding::interrupted ||
         (ending == JobEnding::finished && found.stored->conflict.empty());
}

std::optional<Receipt> publish_earlier_output(const std::vector<TransactionOptions>& targets,
                                              const ReceiptStore& store) {
  const std::vector<FoundTransaction> all = find_earlier_output(targets, store);
  if (all.empty()) return std::nullopt;
  if (all.size() > 1) throw several_runs_error(all);
  const FoundTransaction& found = all.front();
  require_saved_output_in_reach(found);

  // As at any checkpoint, a conflict is never settled: the held output may be older than what it would
  // replace.
  CommitRequest request;
  if (found.stored->state == ManifestState::stalled) request.saved_in = found.as_waiting_receipt().saved_in;
  Receipt receipt = commit_found(found, request);
  if (receipt.outcome != TransactionStatus::committed) {
    print(receipt, OutputFormat::text);
    throw not_started(
        fmt::format("its earlier output {} could not be published", found.id),
        "commit that or roll it back, and then start the job again",
        receipt.exit_status == static_cast<int>(ErrorKind::busy) ? ErrorKind::busy : ErrorKind::io);
  }
  receipt.reason = fmt::format("continuing from {}", found.id);
  log::notice("{}", describe(receipt));
  return receipt;
}

}  // namespace canny
