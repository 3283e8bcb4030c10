#include <fmt/core.h>

#include <span>
#include <utility>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/commands/show_evidence.hpp"
#include "cli/commands/show_timeline.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/lookup/messages.hpp"
#include "cli/lookup/named_jobs.hpp"
#include "cli/lookup/recorded_checksums.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "cli/report/display_state.hpp"
#include "cli/report/json.hpp"
#include "cli/report/json_documents.hpp"
#include "cli/report/output_format.hpp"
#include "cli/report/progress.hpp"
#include "cli/report/receipt.hpp"
#include "cli/report/timings.hpp"
#include "job/api/labels.hpp"
#include "job/text/format.hpp"
#include "job/text/print.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

std::span<const SlowTransfer> slowest_transfers(const TransferTimings& timings) {
  return std::span(timings.slow).first(std::min<size_t>(timings.slow.size(), 10));
}

void print_field(std::string_view name, const std::string& value) {
  if (!value.empty()) print_line(fmt::format("{:11}{}", name, value));
}

void print_identity(const FoundTransaction& found, const Receipt& receipt) {
  print_field("id", found.id);
  print_field("state", found.stored ? explain_state(*found.stored) : name_of(receipt.outcome));
  const std::string waiting = reason_for_waiting(found);
  print_field("reason", waiting.empty() || receipt.error_report ? receipt.reason : waiting);
  print_field("error", receipt.error_report ? describe(*receipt.error_report) : "");
  for (const Path& target : receipt.targets()) print_field("target", escape(target.string()));
  print_field("endpoint", escape(receipt.endpoint));
  print_field("kept in", escape(receipt.saved_in.string()));
  print_field("command", describe_command(receipt.job));
  print_field("directory", escape(receipt.job.directory));
  print_field("slurm job", escape(slurm_job_of(receipt.job)));
  for (const auto& [name, key] :
       {std::pair{"job name", label::job_name}, {"script", label::script}, {"log", label::log}}) {
    if (receipt.job.labels.contains(key)) print_field(name, escape(receipt.job.labels.at(key)));
  }
  print_field("began", fmt::format("{} on {}", format_time(receipt.began), escape(receipt.host)));
  print_field("checkpoint", describe(receipt.checkpoints));
  if (receipt.elapsed == Duration{}) return;
  print_field("took", fmt::format("{}, of which {} to drain and end", format_duration(receipt.elapsed),
                                  format_duration(receipt.waited)));
}

void print_statistics(const Statistics& statistics, const TransferTimings& timings) {
  print_field("output", describe_progress(statistics));
  print_field("scratch",
              fmt::format("{} at the peak, {} reclaimed, writers stalled for {}",
                          format_size(statistics.peak_scratch_bytes), format_size(statistics.reclaimed_bytes),
                          format_duration(statistics.scratch_wait_time)));
  if (timings.transfers == 0) return;
  print_field("transfers", fmt::format("{} by {}; p50 {}, p99 {}; {} at least twice as slow as their peers",
                                       format_count(timings.transfers),
                                       format_counted(statistics.workers, "worker", "workers"),
                                       format_duration(timings.p50), format_duration(timings.p99),
                                       format_count(timings.slow.size())));
  print_field("hedges",
              fmt::format("{} started, {} won, {} sent again", format_count(statistics.hedges),
                          format_count(statistics.hedges_won), format_size(statistics.hedged_bytes)));
}

void print_exceptions(const Receipt& receipt) {
  if (const size_t count = receipt.report.skipped.size())
    print_field("skipped", format_counted(count, "path", "paths") +
                               " of that output had a conflict, and stayed unpublished");
  for (const auto& [path, copy] : receipt.report.conflict_copies)
    print_field("kept both", escape(path) + " and " + escape(copy.path));
  for (const Problem& file : receipt.bypassed)
    print_field("bypassed", escape(file.path) + ": " + file.reason);
  for (const auto& [option, glob] : receipt.unmatched_globs)
    print_field("unmatched", "--" + option + ' ' + shell_quote(glob));
}

void print_slow_transfers(const std::vector<Output>& outputs, const TransferTimings& timings) {
  if (timings.slow.empty()) return;
  std::vector<std::vector<std::string>> rows{{"SLOWDOWN", "SIZE", "TRANSFER", "PATH"}};
  for (const SlowTransfer& transfer : slowest_transfers(timings)) {
    const Output& output = outputs[transfer.output];
    rows.push_back({fmt::format("{:.1f}x", transfer.slowdown), format_size(output.size),
                    format_duration(output.transfer_time), escape(output.path)});
  }
  print_line("\n" + format_table(rows, "rrrl"));
}

// Prints line by line and builds no table, because there may be millions of outputs.
void print_outputs(const std::vector<Output>& outputs) {
  constexpr std::string_view columns = "{:7}  {:>7}  {:>8}  {:>8}  {}{}{}{}";
  if (!outputs.empty())
    print_line("\n" + fmt::format(columns, "CHANGE", "SIZE", "SHIPPED", "TRANSFER", "PATH", "", "", ""));
  const auto time = [](Duration duration) { return duration > Duration{} ? format_duration(duration) : "-"; };
  for (const Output& output : outputs) {
    const bool has_size = output.type == S_IFREG && output.kind != OutputKind::removed;
    print_line(fmt::format(
        columns, name_of(output.kind), has_size ? format_size(output.size) : "-", time(output.shipped_at),
        time(output.transfer_time), escape(output.path), output.type == S_IFDIR ? "/" : "",
        has_size && !output.complete ? "  (incomplete)" : "", output.hedged ? "  (hedged)" : ""));
  }
}

Json transfers_to_json(const std::vector<Output>& outputs, const TransferTimings& timings) {
  Json slowest = Json::array();
  for (const SlowTransfer& transfer : slowest_transfers(timings))
    slowest.push(to_json(outputs[transfer.output]).set("slowdown", transfer.slowdown));
  return Json::object({{"count", timings.transfers},
                       {"p50_seconds", to_json(timings.p50)},
                       {"p99_seconds", to_json(timings.p99)},
                       {"slow", timings.slow.size()},
                       {"slowest", slowest}});
}

// Appends the outputs to the document as text, because a tree of millions of JSON values would take
// gigabytes.
void print_with_outputs(const Json& document, const std::vector<Output>& outputs) {
  print_text(document.dump_up_to("outputs") + '[');
  for (const Output& output : outputs)
    print_text((&output == outputs.data() ? "" : ",") + to_json(output).dump());
  print_line("]}");
}

int show_one(const Invocation& invocation, const FoundTransaction& found) {
  if (!found.stored && !found.receipt->has_ended()) throw not_on_target_error(found);
  if (invocation.has("timeline")) return show_timeline(invocation, found);
  const std::vector<Output> outputs = outputs_of(found);
  const TransferTimings timings = timings_of(outputs);
  const Receipt receipt = found.as_receipt();
  const Evidence evidence =
      receipt.evidence ? ReceiptStore(ReceiptStore::Mode::read).evidence(found.id) : Evidence{};

  if (invocation.format() == OutputFormat::json) {
    const Json document =
        Json::document({{"transaction", to_json(found)},
                        {"receipt", receipt.outcome == TransactionStatus::open ? Json() : to_json(receipt)},
                        {"transfers", transfers_to_json(outputs, timings)},
                        {"evidence", to_json(evidence, invocation.has("summary"))}});
    if (invocation.has("summary")) {
      print_line(document.dump());
    } else {
      print_with_outputs(document, outputs);
    }
    return 0;
  }
  print_identity(found, receipt);
  print_statistics(receipt.statistics, timings);
  print_exceptions(receipt);
  if (receipt.evidence && evidence.empty())
    print_field("evidence", "has expired, or was deleted to make room");
  if (const std::string next = next_command(found); !next.starts_with("canny show"))
    print_field("next", next);
  for (const NextStep& choice : conflict_choices(found))
    print_field("choice", choice.purpose + ": " + choice.command);
  print_slow_transfers(outputs, timings);
  if (!invocation.has("summary")) print_outputs(outputs);
  print_evidence(found.id, evidence, invocation.has("summary"));
  return 0;
}

int show(const Invocation& invocation) {
  check_timeline_option(invocation);
  bool is_first = true;
  return for_each_named(invocation, [&](const FoundTransaction& found) {
    if (invocation.has("sums")) return print_checksums(found, invocation.format());
    if (!std::exchange(is_first, false) && invocation.format() == OutputFormat::text) print_line("");
    return show_one(invocation, found);
  });
}

}  // namespace

Command show_command() {
  return {
      .name = "show",
      .summary = "List a transaction's outputs, with sizes, timings and slow spots",
      .examples = {{"canny show f3c2a7", "List what a transaction holds, or held when it was committed."},
                   {"canny show 81234 --summary", "See how the output of Slurm job 81234 shipped."},
                   {"canny show 81234 --timeline", "See whether that job or the storage was the limit."}},
      .description =
          "SHIPPED is when an output reached the target, counted from the checkpoint before it or from the "
          "start, and "
          "TRANSFER how long it took. A SLOWDOWN compares a transfer with the median of those of about "
          "its size. A hedge is a slow transfer that was started again in another place.",
      .operands = {"ID...", 1, OperandSpec::any},
      .options = {lookup_option(),
                  {"summary", "", "Leave out the list of outputs"},
                  {"sums", "", "Print only the checksums, for sha256sum -c in the target"},
                  timeline_option(),
                  json_option()},
      .run = show,
  };
}

}  // namespace canny
