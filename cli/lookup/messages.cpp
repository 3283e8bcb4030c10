#include "cli/lookup/messages.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/lookup/covered_target.hpp"
#include "cli/report/display_state.hpp"
#include "cli/report/json_documents.hpp"
#include "cli/report/next_steps.hpp"
#include "cli/report/progress.hpp"
#include "cli/report/receipt.hpp"
#include "job/process/account.hpp"
#include "job/text/format.hpp"
#include "job/text/print.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

const char* verb_for(TransactionStatus wanted) {
  return wanted == TransactionStatus::committed ? "commit" : "roll back";
}

// Predicts how a commit or a rollback would fail, as far as the state of the transaction shows.
std::optional<ErrorKind> predicted_failure(const StoredTransaction& stored, TransactionStatus wanted) {
  if (!stored.damage.empty()) return ErrorKind::bad_data;
  if (stored.owner && stored.liveness != Liveness::dead) return ErrorKind::busy;
  const bool is_too_late = wanted == TransactionStatus::committed ? stored.state == ManifestState::dropped
                                                                  : stored.state == ManifestState::done;
  const bool is_dead = wanted == TransactionStatus::committed && stored.state == ManifestState::open;
  return is_too_late || is_dead ? std::optional(ErrorKind::usage) : std::nullopt;
}

bool waits_for_user(const FoundTransaction& found) {
  const DisplayState state = display_state_of(*found.stored);
  return state == DisplayState::held || state == DisplayState::stalled || has_stopped_at_conflict(found);
}

}  // namespace

Json to_json(const FoundTransaction& found) {
  const Receipt receipt = found.as_receipt();
  const StoredTransaction* stored = found.stored ? &*found.stored : nullptr;
  const bool is_known = stored == nullptr || (stored->is_mine && stored->damage.empty());
  const bool has_owner = stored != nullptr && stored->owner;
  return Json::object({
      {"id", found.id},
      {"state", stored != nullptr ? name_of(display_state_of(*stored)) : name_of(receipt.outcome)},
      {"target", escape((receipt.other_targets.empty() ? found.target.path : receipt.target).string())},
      {"targets", targets_to_json(receipt)},
      {"uid", stored != nullptr ? stored->uid : ::getuid()},
      {"user", escape(user_name(stored != nullptr ? stored->uid : ::getuid()))},
      {"job", is_known ? to_json(receipt.job) : Json()},
      {"host", is_known ? Json(escape(receipt.host)) : Json()},
      {"began", is_known ? to_json(receipt.began) : Json()},
      {"updated", is_known && stored != nullptr ? to_json(stored->updated) : Json()},
      {"owner", has_owner ? Json::object({{"host", escape(stored->owner->host)}, {"pid", stored->owner->pid}})
                          : Json()},
      {"statistics", is_known ? to_json(receipt.statistics) : Json()},
      {"damage", text_or_null(stored != nullptr ? stored->damage : "")},
      {"reason", text_or_null(reason_for_waiting(found))},
      {"next", text_or_null(next_command(found))},
  });
}

std::string user_of(const StoredTransaction& stored) { return escape(user_name(stored.uid)); }

bool has_stopped_at_conflict(const FoundTransaction& found) {
  return found.target.is_object_store() && found.stored && !found.stored->conflict.empty() &&
         display_state_of(*found.stored) == DisplayState::half_published;
}

std::string reason_for_waiting(const FoundTransaction& found) {
  if (!found.stored) return "";
  const bool is_working = found.stored->owner && found.stored->liveness != Liveness::dead;
  if (found.stored->commit_obstacle && !is_working) return found.stored->commit_obstacle->what();
  const DisplayState display_state = display_state_of(*found.stored);
  if (!waits_for_user(found)) return "";
  const Receipt receipt = found.as_waiting_receipt();
  std::vector<std::string> causes;
  if (!receipt.reason.empty()) causes.push_back(receipt.reason);
  if (receipt.error_report) causes.push_back(receipt.error_report->message);
  if (!receipt.can_reach_saved_output && !receipt.saved_in.empty()) {
    causes.push_back(fmt::format("a commit needs {} on {}, which is not to be found here",
                                 escape(receipt.saved_in.native()), escape(receipt.host)));
  }
  if (!causes.empty()) return fmt::format("{}", fmt::join(causes, "; "));
  if (display_state == DisplayState::stalled) return "part of its output did not reach the target";
  const bool was_asked = found.stored->reason == asked_to_hold ||
                         (found.receipt && found.receipt->outcome == TransactionStatus::held);
  return was_asked ? asked_to_hold : "no commit has finished, and canny has no record of why";
}

std::vector<NextStep> conflict_choices(const FoundTransaction& found) {
  if (!found.stored || !waits_for_user(found)) return {};
  std::vector<NextStep> steps = next_steps(found.as_waiting_receipt());
  if (!steps.front().resolves_conflict) steps.clear();
  return steps;
}

std::string next_command(const FoundTransaction& found) {
  if (!found.stored) return "";
  if (found.kept_without_manifest) return "canny export " + found.reference() + " DIR";
  const StoredTransaction& stored = *found.stored;
  const DisplayState display_state = display_state_of(stored);
  if (display_state == DisplayState::dead && stored.may_be_rescued_elsewhere)
    return "canny show " + found.reference();
  if (!conflict_choices(found).empty()) return "canny show " + found.reference();
  switch (display_state) {
    case DisplayState::held:
    case DisplayState::stalled: return next_steps(found.as_waiting_receipt()).front().command;
    case DisplayState::unknown: return "canny show " + found.reference();
    case DisplayState::cleaning:
      if (stored.owner && stored.liveness == Liveness::alive) return "";
      [[fallthrough]];
    case DisplayState::dead:
    case DisplayState::half_published: return "canny recover " + shell_quote(found.target.path.string());
    default: return "";
  }
}

std::string describe_dry_run(const FoundTransaction& found, TransactionStatus wanted) {
  return fmt::format("would {} {} of {} in {}", verb_for(wanted),
                     describe_contents(found.as_receipt().statistics), found.id,
                     name_targets(found.as_receipt()));
}

int print_dry_run(const FoundTransaction& found, TransactionStatus wanted, Takeover takeover,
                  OutputFormat format) {
  StoredTransaction stored = found.stored.value();
  if (takeover == Takeover::forced && stored.liveness == Liveness::unknown) stored.liveness = Liveness::dead;
  const bool commits = wanted == TransactionStatus::committed;
  const std::optional<Error>& obstacle = commits ? stored.commit_obstacle : stored.recovery_obstacle;
  const bool is_overridden =
      takeover == Takeover::forced && (!commits || stored.state == ManifestState::done);
  if (obstacle && !is_overridden) throw Error(*obstacle);
  if (const std::optional<ErrorKind> failure = predicted_failure(stored, wanted)) {
    throw Error(*failure,
                fmt::format("cannot {} {}: it is {}", verb_for(wanted), found.id, explain_state(stored)));
  }
  if (!commits && found.target.is_object_store() && is_half_published(stored.state)) {
    throw Error(
        ErrorKind::usage,
        fmt::format("cannot roll back {}: its commit to S3 has begun, and can only be finished", found.id),
        "finish it with: canny commit " + found.reference());
  }
  const std::vector<Output> outputs = outputs_of(found);
  if (format == OutputFormat::json) {
    print_line(
        Json::document({{"dry_run", true}, {"transactions", Json::array().push(to_json(found))}}).dump());
    return 0;
  }
  for (const Output& output : outputs)
    print_line(fmt::format("{:7}  {}", name_of(output.kind), escape(output.path)));
  print_line(describe_dry_run(found, wanted));
  return 0;
}

Error missing_manifest_error(const FoundTransaction& found) {
  return {ErrorKind::io,
          fmt::format("{} cannot be committed, since {} no longer has its manifest", found.id,
                      escape(found.target.path.string())),
          fmt::format("if the directory has moved, name it with -t DIR; otherwise save: canny export {0} DIR "
                      "   discard: canny rollback {0}",
                      found.reference())};
}

Error not_on_target_error(const FoundTransaction& found) {
  const Receipt receipt = found.as_receipt();
  const std::string target = name_targets(receipt);
  if (receipt.outcome == TransactionStatus::committed && found.target.is_object_store()) {
    return {
        ErrorKind::usage, fmt::format("{} has been committed to {}", found.id, target),
        fmt::format("a commit to S3 cannot be undone; 'canny show {}' lists what it published", found.id)};
  }
  if (receipt.outcome == TransactionStatus::committed) {
    return {ErrorKind::usage, fmt::format("{} has been committed to {}", found.id, target),
            receipt.has_kept_versions()
                ? fmt::format("'canny undo {}' puts back the old versions, while they are kept", found.id)
                : fmt::format(
                      "a commit without --keep-old cannot be undone; 'canny show {}' lists what it published",
                      found.id)};
  }
  if (receipt.outcome == TransactionStatus::rolled_back) {
    return {ErrorKind::usage, fmt::format("{} has been rolled back, and its output is gone", found.id)};
  }
  if (is_covered_by_job(found.target.path)) return covered_target_error(found.target.path);
  return {ErrorKind::usage, fmt::format("{} is no longer in {}", found.id, target),
          "it has ended, its manifest was deleted, or the directory has moved; -t DIR looks in another"};
}

int report_already_ended(const FoundTransaction& found, TransactionStatus wanted, OutputFormat format) {
  Receipt receipt = found.as_receipt();
  if (receipt.outcome != wanted) throw not_on_target_error(found);
  receipt.exit_status = 0;
  if (format == OutputFormat::json) {
    print_line(to_json(receipt).dump());
  } else {
    log::notice("{} has been {} already", found.id,
                wanted == TransactionStatus::committed ? "committed" : "rolled back");
  }
  return 0;
}

}  // namespace canny
