#include "cli/driver/earlier_transactions.hpp"

#include <unistd.h>
#include <algorithm>
#include <set>

#include "cli/driver/continuation.hpp"
#include "cli/lookup/endings.hpp"
#include "cli/lookup/kept_versions.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/lookup/messages.hpp"
#include "cli/report/display_state.hpp"
#include "job/text/format.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/sweep.hpp"

namespace canny {
namespace {

constexpr size_t max_listed = 3;

bool is_earlier_attempt(const StoredTransaction& stored, const TargetOptions& target,
                        const JobDescription& job) {
  return display_state_of(stored) == DisplayState::dead && !stored.may_be_rescued_elsewhere &&
         !slurm_job_of(job).empty() && slurm_job_of(stored.job) == slurm_job_of(job) && stored.owner &&
         stored.owner->run_id != target.run_id;
}

bool is_own_interrupted_output(const StoredTransaction& stored, const TargetOptions& target,
                               const JobDescription& job, const ReceiptStore& store) {
  const DisplayState state = display_state_of(stored);
  return (state == DisplayState::held || state == DisplayState::stalled) && is_same_job(stored.job, job) &&
         is_meant_to_continue(with_receipt(target, stored, store));
}

// The other targets of an unrelated transaction may hang, and must not hold up this one. But only all
// branches together show whether an earlier attempt has left output that is worth keeping.
std::vector<StoredTransaction> list_earlier(const TargetOptions& target, const JobDescription& job) {
  std::vector<StoredTransaction> all = list_and_expire(target, FollowTargets::no).transactions;
  for (StoredTransaction& stored : all) {
    if (!slurm_job_of(job).empty() && slurm_job_of(stored.job) == slurm_job_of(job))
      stored = with_all_branches(target, std::move(stored));
  }
  return all;
}

void review_target(const TargetOptions& target, const JobDescription& job, const ReceiptStore& store,
                   std::chrono::seconds keep_evidence, std::set<std::string>& seen) {
  try {
    size_t count = 0;
    bool has_named_flag = false;
    for (const StoredTransaction& stored : list_earlier(target, job)) {
      const DisplayState display_state = display_state_of(stored);
      if (!seen.insert(stored.id).second) continue;
      if (is_earlier_attempt(stored, target, job)) {
        roll_back_found(with_receipt(target, stored, store), Takeover::if_proven_dead, keep_evidence);
        log::notice("rolled back {}, a dead earlier attempt of this job", stored.id);
      } else if (needs_attention(display_state) && ++count <= max_listed) {
        const std::string next = next_command(with_receipt(target, stored, store));
        log::notice("your transaction {} of {} is {} in this target{}", stored.id, format_time(stored.began),
                    name_of(display_state), next.empty() ? "" : "; next: " + next);
      }
      if (!has_named_flag && !target.is_object_store() &&
          is_own_interrupted_output(stored, target, job, store)) {
        has_named_flag = true;
        log::warning(
            "this job starts without the output of its earlier run {}; with {}, it would publish that first",
            stored.id,
            slurm_job_of(job).empty() ? "--continue" : "--canny-continue (or `canny run --continue`)");
      }
    }
    if (count > max_listed) {
      log::notice("and {} more; see: canny status {}", count - max_listed, shell_quote(target.path.string()));
    }
  } catch (const Error& error) {
    log::debug("cannot review the transactions in {}: {}", escape(target.path.string()), error.what());
  }
}

}  // namespace

void review_earlier_transactions(const std::vector<TransactionOptions>& targets, const ReceiptStore& store,
                                 std::chrono::seconds keep_evidence) {
  std::set<std::string> seen;
  for (const TransactionOptions& options : targets)
    review_target(options.target, options.job, store, keep_evidence, seen);
}

void sweep_own_scratch(const Path& scratch) {
  for (const ScratchDirectory& directory : find_scratch_directories(scratch, 0)) {
    if (directory.uid != ::geteuid()) continue;
    const SweepResult result = sweep_scratch_directory(directory.path, {});
    if (result.outcome == SweepResult::Outcome::freed)
      log::debug("freed {}", escape(directory.path.native()));
  }
}

}  // namespace canny
