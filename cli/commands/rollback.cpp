#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/lookup/endings.hpp"
#include "cli/lookup/listing.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/lookup/messages.hpp"
#include "cli/lookup/named_jobs.hpp"
#include "cli/report/display_state.hpp"
#include "cli/report/json.hpp"
#include "cli/report/json_documents.hpp"
#include "cli/report/output_format.hpp"
#include "cli/report/receipt.hpp"
#include "cli/settings/values.hpp"
#include "job/text/print.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

// A receipt would say that the target is unchanged, which canny cannot know without the manifest.
int discard_hidden_objects(const Invocation& invocation, const FoundTransaction& found) {
  roll_back(found.target, found.id, Takeover::forced);
  log::notice("deleted the hidden objects of {}; any objects that it had published remain", found.id);
  if (invocation.format() == OutputFormat::json)
    print_line(Json::document({{"id", found.id}, {"exit_status", 0}}).dump());
  return 0;
}

int roll_back_one(const Invocation& invocation, const FoundTransaction& found) {
  if (!found.stored) return report_already_ended(found, TransactionStatus::rolled_back, invocation.format());
  if (invocation.has("dry-run")) {
    return print_dry_run(found, TransactionStatus::rolled_back, takeover_of(invocation), invocation.format());
  }
  if (found.target.is_object_store() && found.is_empty_remnant() && invocation.has("force"))
    return discard_hidden_objects(invocation, found);
  const Receipt receipt = roll_back_found(found, takeover_of(invocation), invocation.settings.keep_evidence,
                                          saved_in(invocation, found));
  print(receipt, invocation.format());
  return receipt.exit_status;
}

bool is_old_hold(const StoredTransaction& stored, std::chrono::seconds age) {
  const DisplayState display_state = display_state_of(stored);
  return (display_state == DisplayState::held || display_state == DisplayState::stalled) &&
         Timestamp::now().seconds - stored.updated.seconds >= age.count();
}

// Returns a failure in the receipt instead of throwing, so that one transaction does not stop the others.
Receipt try_to_roll_back(const FoundTransaction& found) {
  try {
    return roll_back_found(found, Takeover::if_proven_dead, {});
  } catch (const Error& error) {
    return failure_receipt(found, outcome_after_failure(found).value_or(TransactionStatus::open), error);
  }
}

int roll_back_old(const Invocation& invocation, std::chrono::seconds age) {
  const std::optional<std::string> given = invocation.value("target");
  TransactionListing listing = given
                                   ? list_directory(invocation.settings, *given, ListingScope::directory_only)
                                   : list_everywhere(invocation.settings);
  std::erase_if(listing.found,
                [&](const FoundTransaction& found) { return !is_old_hold(*found.stored, age); });

  const bool is_dry = invocation.has("dry-run");
  const bool as_text = invocation.format() == OutputFormat::text;
  int status = listing.exit_status;
  Json results = Json::array();
  for (const FoundTransaction& found : listing.found) {
    if (is_dry) {
      if (as_text) print_line(describe_dry_run(found, TransactionStatus::rolled_back));
      results.push(to_json(found));
      continue;
    }
    const Receipt receipt = try_to_roll_back(found);
    if (as_text || receipt.error_report) print(receipt, OutputFormat::text);
    if (receipt.exit_status != 0) status = receipt.exit_status;
    results.push(to_json(receipt));
  }
  if (!as_text) print_line(Json::document({{"dry_run", is_dry}, {"transactions", results}}).dump());
  if (as_text && listing.found.empty() && listing.unseen.empty())
    log::notice("nothing of yours has been held for that long");
  return status;
}

int rollback(const Invocation& invocation) {
  const std::optional<std::chrono::seconds> age = parsed_value(invocation, "older-than", parse_duration);
  if (age.has_value() != invocation.operands.empty()) {
    throw Error(ErrorKind::usage, "rollback takes either an ID or --older-than AGE",
                "'canny status' lists your transactions");
  }
  if (age) return roll_back_old(invocation, *age);
  return end_each_named(invocation, TransactionStatus::rolled_back,
                        [&](const FoundTransaction& found) { return roll_back_one(invocation, found); });
}

}  // namespace

Command rollback_command() {
  return {
      .name = "rollback",
      .summary = "Discard a held or dead transaction",
      .examples = {{"canny rollback f3c2a7", "Discard the transaction whose id begins so."},
                   {"canny rollback '81234_[3-5,9]'", "Discard what these tasks of an array left."},
                   {"canny rollback --older-than 7d -t out --dry-run",
                    "List your transactions in out that have been held for a week."}},
      .description =
          "Deletes the hidden output of a transaction that is held, stalled or dead, and undoes one that "
          "is half published. It needs no free space. A running transaction is never touched: stop its "
          "job instead. A commit to S3 that has begun can only be finished.\n"
          "Without -t, --older-than covers all that 'canny status' lists.",
      .operands = {"[ID...]", 0, OperandSpec::any},
      .options = {{"older-than", "AGE",
                   "Discard all of yours that have been held or stalled for so long, such as 7d"},
                  lookup_option(),
                  from_option(),
                  force_option(),
                  dry_run_option(),
                  json_option()},
      .settings = {"keep-evidence", "give-up-after", "workers", "syslog"},
      .needs_watchdog = true,
      .run = rollback,
  };
}

}  // namespace canny
