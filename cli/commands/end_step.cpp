// The internal command that the Slurm plugin runs at the end of an `srun --canny-txn`. After MPI_Abort, Slurm
// kills all processes of the step, so only srun is left to end the transaction.
// job/protocol/variables.hpp describes the operands.
#include <chrono>

#include "cli/commands/commands.hpp"
#include "cli/lookup/endings.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/lookup/other_endpoint.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "cli/settings/target.hpp"
#include "job/api/labels.hpp"
#include "job/protocol/variables.hpp"
#include "job/slurm/slurm_job.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

// srun hears of the tasks' end a moment before the controller does.
constexpr Duration step_end_timeout = std::chrono::seconds(10);
constexpr Duration first_step_poll_delay = std::chrono::milliseconds(20);

std::optional<Receipt> open_receipt_of_srun(const std::string& seed) {
  for (Receipt& receipt : ReceiptStore(ReceiptStore::Mode::read).indexed()) {
    const auto found = receipt.job.labels.find(label::srun);
    if (found != receipt.job.labels.end() && found->second == seed &&
        receipt.outcome == TransactionStatus::open)
      return std::move(receipt);
  }
  return std::nullopt;
}

bool wait_until_step_is_gone(const std::string& job, const std::string& step) {
  Backoff backoff(first_step_poll_delay, step_end_timeout / 10);
  for (const Clock::time_point start = Clock::now(); !is_step_gone(job, step); backoff.sleep()) {
    if (since(start) > step_end_timeout) return false;
  }
  return true;
}

// Returns false too if the controller does not say. A job whose srun has ended it looks like a cancelled one.
bool has_failed_by_itself(const std::string& job) {
  const SlurmJobState state =
      SlurmJob{.id = job, .are_restarts_certain = false}.slurm_state(SlurmJobInfo::fetch(job));
  return state == SlurmJobState::running || state == SlurmJobState::cancelled ||
         state == SlurmJobState::out_of_memory;
}

int end_step(const Invocation& invocation) {
  const std::string& job = invocation.operands[1];
  const std::optional<Receipt> receipt = open_receipt_of_srun(invocation.operands[0]);
  if (!receipt || has_other_endpoint(*receipt) || !wait_until_step_is_gone(job, invocation.operands[2]))
    return 0;

  TargetOptions target = make_target(invocation.settings, receipt->target);
  const std::optional<StoredTransaction> stored = find_stored_transaction(target, receipt->id);
  if (!stored || !stored->owner || stored->is_in_checkpoint) return 0;
  const bool was_rolling_back = stored->state == ManifestState::dropped;
  if (stored->state != ManifestState::open && !was_rolling_back) return 0;
  // The owner ran in that step, but its job may go on. Other owners on the target must not count as dead.
  target.liveness_check = [dead = *stored->owner](const Owner& owner) {
    return owner == dead ? Liveness::dead : owner_liveness_from_slurm(owner);
  };

  FoundTransaction found{receipt->id, target, with_all_branches(target, *stored), receipt};
  found.receipt->reason = "the step was killed";
  Receipt ending;
  if (was_rolling_back || (invocation.settings.job.on_failure == Disposition::rollback &&
                           !found.stored->may_be_rescued_elsewhere && has_failed_by_itself(job))) {
    ending = roll_back_found(found, Takeover::if_proven_dead, invocation.settings.keep_evidence);
  } else {
    keep_as_stalled(target, found.id);
    found.stored->state = ManifestState::stalled;
    ending = found.as_waiting_receipt();
    ReceiptStore(ReceiptStore::Mode::write).save(ending);
  }
  ending.reason = found.receipt->reason;
  print(ending, OutputFormat::text);
  return 0;
}

}  // namespace

Command end_step_command() {
  const Command run = run_command();
  return {.name = protocol::end_step_command,
          .operands = {"-- SEED JOB STEP", 3, 3},
          .options = run.options,
          .settings = run.settings,
          .needs_watchdog = true,
          .run = end_step};
}

}  // namespace canny
