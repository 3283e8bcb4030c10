#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/driver/transaction_options.hpp"
#include "cli/lookup/endings.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/lookup/messages.hpp"
#include "cli/lookup/named_jobs.hpp"
#include "cli/report/receipt.hpp"
#include "job/process/cancellation.hpp"

namespace canny {
namespace {

// The flag overrides what the transaction has stored. A setting applies only if it has stored nothing.
std::optional<std::chrono::seconds> keep_old_for(const Invocation& invocation,
                                                 const FoundTransaction& found) {
  if (!invocation.has("keep-old") && found.stored->keep_old.count() > 0) return std::nullopt;
  return usable_keep_old(invocation, found.target.path);
}

int commit_one(const Invocation& invocation, FoundTransaction& found) {
  if (!found.stored) return report_already_ended(found, TransactionStatus::committed, invocation.format());
  if (found.kept_without_manifest) throw missing_manifest_error(found);
  const std::optional<std::chrono::seconds> keep_old = keep_old_for(invocation, found);
  if (invocation.has("dry-run")) {
    return print_dry_run(found, TransactionStatus::committed, takeover_of(invocation), invocation.format());
  }

  found.target.cancel = &cancel_on_signals();
  const Receipt receipt = commit_found(found, {.on_conflict = invocation.settings.on_conflict,
                                               .takeover = takeover_of(invocation),
                                               .saved_in = saved_in(invocation, found),
                                               .keep_old = keep_old,
                                               .checksums = invocation.settings.checksums});
  print(receipt, invocation.format());
  return receipt.exit_status;
}

int commit(const Invocation& invocation) {
  return end_each_named(invocation, TransactionStatus::committed,
                        [&](FoundTransaction& found) { return commit_one(invocation, found); });
}

}  // namespace

Command commit_command() {
  return {
      .name = "commit",
      .summary = "Publish a held transaction",
      .examples = {{"canny commit f3c2a7", "Publish the transaction whose id begins so."},
                   {"canny commit 81234_17", "Publish what task 17 of Slurm job 81234 left held."},
                   {"canny commit 81234", "The same for all tasks of the array."},
                   {"canny commit f3c2a7 --on-conflict=mine", "Overwrite what others have changed since."}},
      .description =
          "Publishes a transaction that is held, goes on with one that stalled on a full or failing "
          "target, or finishes one that is half published. Exit status 0 means that the output is in "
          "place and synced. After any failure the transaction is kept.",
      .operands = {"ID...", 1, OperandSpec::any},
      .options = {lookup_option(), from_option(), force_option(), dry_run_option(), json_option()},
      .settings = {"on-conflict", "keep-old", "checksums", "give-up-after", "workers", "syslog"},
      .needs_watchdog = true,
      .run = commit,
  };
}

}  // namespace canny
