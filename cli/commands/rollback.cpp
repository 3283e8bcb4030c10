#include "cli/commands/commands.hpp"
#include "cli/commands/options.hpp"
#include "cli/records/survey.hpp"
#include "cli/report/condition.hpp"
#include "cli/report/documents.hpp"
#include "cli/report/transactions.hpp"
#include "cli/report/words.hpp"
#include "cli/settings/values.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

int roll_back_one(const Invocation& invocation) {
  const Found found = find_transaction(invocation, invocation.operands.front());
  if (!found.stored) return answer_for_ended(found, TransactionStatus::rolled_back, invocation.format());
  if (invocation.has("dry-run")) {
    return print_plan(found, TransactionStatus::rolled_back, takeover_of(invocation), invocation.format());
  }
  const Receipt receipt = roll_back_found(found, takeover_of(invocation), saved_in(invocation, found));
  print(receipt, invocation.format());
  return receipt.status;
}

bool is_old_hold(const StoredTransaction& stored, std::chrono::seconds age) {
  const Condition condition = condition_of(stored);
  return (condition == Condition::held || condition == Condition::stalled) &&
         Timestamp::now().seconds - stored.updated.seconds >= age.count();
}

// One that fails does not stop the others.
Receipt try_to_roll_back(const Found& found) {
  try {
    return roll_back_found(found, Takeover::if_proven_dead);
  } catch (const Error& error) {
    return receipt_of_failure(found, standing_after_failure(found).value_or(TransactionStatus::open), error);
  }
}

int roll_back_old(const Invocation& invocation, std::chrono::seconds age) {
  const std::optional<std::string> given = invocation.value("target");
  Survey survey =
      given ? survey_of(invocation.settings, *given, Reach::itself) : survey_all(invocation.settings);
  std::erase_if(survey.found, [&](const Found& found) { return !is_old_hold(*found.stored, age); });

  const bool is_dry = invocation.has("dry-run");
  const bool as_text = invocation.format() == Format::text;
  int status = survey.status;
  Json results = Json::array();
  for (const Found& found : survey.found) {
    if (is_dry) {
      if (as_text) print_line(describe_plan(found, TransactionStatus::rolled_back));
      results.push(to_json(found));
      continue;
    }
    const Receipt receipt = try_to_roll_back(found);
    if (as_text || receipt.mishap) print(receipt, Format::text);
    if (receipt.status != 0) status = receipt.status;
    results.push(to_json(receipt));
  }
  if (!as_text) print_line(Json::document({{"dry_run", is_dry}, {"transactions", results}}).dump());
  if (as_text && survey.found.empty()) log::notice("nothing of yours has been held for that long");
  return status;
}

int rollback(const Invocation& invocation) {
  const std::optional<std::chrono::seconds> age = parsed_value(invocation, "older-than", parse_age);
  if (age.has_value() != invocation.operands.empty()) {
    throw Error(Failure::usage, "rollback takes either an ID or --older-than AGE",
                "'canny status' lists your transactions");
  }
  return age ? roll_back_old(invocation, *age) : roll_back_one(invocation);
}

}  // namespace

Command rollback_command() {
  return {
      .name = "rollback",
      .summary = "Discard a held or dead transaction",
      .examples = {{"canny rollback f3c2a7", "Discard the transaction whose id begins so."},
                   {"canny rollback --older-than 7d -t out --dry-run",
                    "List your transactions in out that have been held for a week."}},
      .description =
          "Deletes the hidden output of a transaction that is held, stalled or dead, and undoes one that "
          "is half published. It needs no free space. A running transaction is never touched: stop its "
          "job instead.\n"
          "Without -t, --older-than covers all that 'canny status' lists.",
      .operands = {"[ID]", 0, 1},
      .options = {{"older-than", "AGE",
                   "Discard all of yours that have been held or stalled for so long, such as 7d"},
                  lookup_option(),
                  from_option(),
                  force_option(),
                  dry_run_option(),
                  json_option()},
      .settings = {"give-up-after", "workers"},
      .is_watched = true,
      .run = rollback,
  };
}

}  // namespace canny
