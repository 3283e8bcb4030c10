#include "cli/report/next_steps.hpp"

#include <fmt/core.h>

#include "job/text/format.hpp"
#include "txn/base/object_url.hpp"

namespace canny {
namespace {

using Steps = std::vector<NextStep>;

// `id` is the transaction's id, with any options that canny needs to find it.
Steps export_or_discard(const std::string& id) {
  return {{"save", "canny export " + id + " DIR"}, {"discard", "canny rollback " + id}};
}

Steps steps_when_held(const Receipt& receipt, const std::string& id) {
  const std::string commit = "canny commit " + id;
  const NextStep discard{"discard", "canny rollback " + id};
  const ErrorReport error = receipt.error_report.value_or(ErrorReport{});
  const NextStep both{"keep both", commit + " --on-conflict=both", true};
  if (error.remedy == ConflictRemedy::any) {
    return {{"keep", commit + " --on-conflict=mine", true},
            discard,
            {"keep their version", commit + " --on-conflict=theirs", true},
            both};
  }
  const NextStep rest{"keep the rest", commit + " --on-conflict=theirs", true};
  if (error.remedy == ConflictRemedy::theirs_or_both)
    return {rest, discard, export_or_discard(id).front(), both};
  if (error.remedy == ConflictRemedy::theirs || !error.lost.empty())
    return {rest, discard, export_or_discard(id).front()};
  if (error.remedy == ConflictRemedy::none) return export_or_discard(id);
  return {{"keep", commit}, discard};
}

// A commit to S3 can only be finished. The choices for a conflict are those of a held transaction.
Steps steps_to_finish_in_object_store(const Receipt& receipt, const std::string& id) {
  Steps steps = steps_when_held(receipt, id);
  std::erase_if(steps, [](const NextStep& step) { return !step.resolves_conflict; });
  return steps.empty() ? Steps{{"finish", "canny commit " + id}} : steps;
}

Steps steps_when_stalled(const Receipt& receipt, const std::string& id) {
  if (receipt.saved_in.empty() || !receipt.can_reach_saved_output) return export_or_discard(id);
  const std::string from = receipt.is_indexed ? "" : " --from " + shell_quote(receipt.saved_in.string());
  if (receipt.error_report && receipt.error_report->rules_out_commit) return export_or_discard(id + from);
  return {{"keep", "canny commit " + id + from}, {"discard", "canny rollback " + id}};
}

}  // namespace

Steps next_steps(const Receipt& receipt) {
  // If the index does not have the transaction, its id alone would not be found from another directory.
  const std::string target =
      shell_quote((receipt.found_in.empty() ? receipt.target : receipt.found_in).string());
  const std::string id = receipt.is_indexed ? receipt.id : fmt::format("{} -t {}", receipt.id, target);
  switch (receipt.outcome) {
    case TransactionStatus::committed:
    case TransactionStatus::rolled_back:
      if (receipt.report.kept_until == 0) return {};
      return {{"undo, until " + format_time({receipt.report.kept_until}), "canny undo " + id, true}};
    case TransactionStatus::stalled: return steps_when_stalled(receipt, id);
    case TransactionStatus::held: return steps_when_held(receipt, id);
    case TransactionStatus::taken_over: return {{"see", "canny status " + target}};
    case TransactionStatus::half_published:
      if (is_object_url(receipt.target.native())) return steps_to_finish_in_object_store(receipt, id);
      return {{"finish", "canny recover " + target}, {"undo", "canny rollback " + id}};
    case TransactionStatus::open: break;
  }
  return {{"clean up", "canny recover " + target}};
}

std::string describe(const Steps& steps) {
  std::string text;
  for (size_t i = 0; i < steps.size(); ++i)
    text += fmt::format("{}{}: {}", i % 2 == 0 ? "\n  " : "    ", steps[i].purpose, steps[i].command);
  return text;
}

}  // namespace canny
