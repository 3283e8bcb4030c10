#include <fmt/core.h>

#include <span>

#include "cli/commands/commands.hpp"
#include "cli/commands/options.hpp"
#include "cli/records/lookup.hpp"
#include "cli/report/condition.hpp"
#include "cli/report/documents.hpp"
#include "cli/report/progress.hpp"
#include "cli/report/timings.hpp"
#include "cli/report/transactions.hpp"
#include "cli/report/words.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

std::span<const SlowSpot> worst_of(const Timings& timings) {
  return std::span(timings.slow).first(std::min<size_t>(timings.slow.size(), 10));
}

void print_fact(std::string_view name, const std::string& value) {
  if (!value.empty()) print_line(fmt::format("{:11}{}", name, value));
}

void print_identity(const Found& found, const Receipt& receipt) {
  print_fact("id", found.id);
  print_fact("state", found.stored ? explain(*found.stored) : name_of(receipt.standing));
  print_fact("reason", receipt.reason);
  print_fact("error", receipt.mishap ? describe(*receipt.mishap) : "");
  print_fact("target", escape(found.target.path.string()));
  print_fact("kept in", escape(receipt.saved_in.string()));
  print_fact("command", shell_words(receipt.job.command));
  print_fact("directory", escape(receipt.job.directory));
  print_fact("slurm job", escape(slurm_job_of(receipt.job)));
  print_fact("began", fmt::format("{} on {}", format_time(receipt.began), escape(receipt.host)));
  if (receipt.elapsed == Duration{}) return;
  print_fact("took", fmt::format("{}, of which {} to drain and end", format_duration(receipt.elapsed),
                                 format_duration(receipt.waited)));
}

void print_figures(const Statistics& statistics, const Timings& timings) {
  print_fact("output", describe_progress(statistics));
  print_fact("scratch",
             fmt::format("{} at the peak, {} reclaimed, writers stalled for {}",
                         format_size(statistics.peak_scratch_bytes), format_size(statistics.reclaimed_bytes),
                         format_duration(statistics.scratch_wait_time)));
  if (timings.transfers == 0) return;
  print_fact("transfers",
             fmt::format("{} by {}; p50 {}, p99 {}; {} at least twice as slow as their peers",
                         format_count(timings.transfers), counted(statistics.workers, "worker", "workers"),
                         format_duration(timings.p50), format_duration(timings.p99),
                         format_count(timings.slow.size())));
  print_fact("hedges",
             fmt::format("{} started, {} won, {} sent again", format_count(statistics.hedges),
                         format_count(statistics.hedges_won), format_size(statistics.hedged_bytes)));
}

void print_slow_spots(const std::vector<Output>& outputs, const Timings& timings) {
  if (timings.slow.empty()) return;
  std::vector<std::vector<std::string>> rows{{"SLOWDOWN", "SIZE", "TRANSFER", "PATH"}};
  for (const SlowSpot& spot : worst_of(timings)) {
    const Output& output = outputs[spot.output];
    rows.push_back({fmt::format("{:.1f}x", spot.slowdown), format_size(output.size),
                    format_duration(output.transfer_time), escape(output.path)});
  }
  print_line("\n" + format_table(rows, "rrrl"));
}

// Line by line, since there may be millions.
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

Json transfers_to_json(const std::vector<Output>& outputs, const Timings& timings) {
  Json slowest = Json::array();
  for (const SlowSpot& spot : worst_of(timings))
    slowest.push(to_json(outputs[spot.output]).set("slowdown", spot.slowdown));
  return Json::object({{"count", timings.transfers},
                       {"p50_seconds", to_json(timings.p50)},
                       {"p99_seconds", to_json(timings.p99)},
                       {"slow", timings.slow.size()},
                       {"slowest", slowest}});
}

// The outputs are added as text, since a tree of millions of JSON values would take gigabytes.
void print_with_outputs(const Json& document, const std::vector<Output>& outputs) {
  std::string opening = document.dump();
  opening.back() = ',';
  print_text(opening + R"("outputs":[)");
  for (const Output& output : outputs)
    print_text((&output == outputs.data() ? "" : ",") + to_json(output).dump());
  print_line("]}");
}

int show(const Invocation& invocation) {
  const Found found = find_transaction(invocation, invocation.operands.front());
  if (!found.stored && !found.receipt->has_ended()) throw no_longer_there(found);
  const std::vector<Output> outputs = outputs_of(found);
  const Timings timings = timings_of(outputs);
  const Receipt receipt = found.as_receipt();

  if (invocation.format() == Format::json) {
    const Json document =
        Json::document({{"transaction", to_json(found)},
                        {"receipt", receipt.standing == TransactionStatus::open ? Json() : to_json(receipt)},
                        {"transfers", transfers_to_json(outputs, timings)}});
    invocation.has("summary") ? print_line(document.dump()) : print_with_outputs(document, outputs);
    return 0;
  }
  print_identity(found, receipt);
  print_figures(receipt.statistics, timings);
  if (found.stored && condition_of(*found.stored) != Condition::unknown)
    print_fact("next", next_command(found));
  print_slow_spots(outputs, timings);
  if (!invocation.has("summary")) print_outputs(outputs);
  return 0;
}

}  // namespace

Command show_command() {
  return {
      .name = "show",
      .summary = "List a transaction's outputs, with sizes, timings and slow spots",
      .examples = {{"canny show f3c2a7", "List what a transaction holds, or held when it was committed."},
                   {"canny show 81234 --summary", "See how the output of Slurm job 81234 shipped."}},
      .description =
          "SHIPPED is when an output reached the target, counted from the transaction's beginning, and "
          "TRANSFER how long it took. A SLOWDOWN compares a transfer with the median of those of about "
          "its size. A hedge is a slow transfer that was started again in another place.",
      .operands = {"ID", 1, 1},
      .options = {lookup_option(), {"summary", "", "Leave out the list of outputs"}, json_option()},
      .run = show,
  };
}

}  // namespace canny
