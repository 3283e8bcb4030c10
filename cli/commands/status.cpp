#include <fmt/core.h>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/commands/status_recursive.hpp"
#include "cli/lookup/listing.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/lookup/messages.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "cli/report/display_state.hpp"
#include "cli/report/json.hpp"
#include "cli/report/json_documents.hpp"
#include "cli/report/output_format.hpp"
#include "cli/report/receipt.hpp"
#include "job/text/format.hpp"
#include "job/text/print.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

using Row = std::vector<std::string>;

constexpr size_t recent_count = 5;

std::string job_column(const JobDescription& job) {
  const std::string slurm_job = slurm_job_of(job);
  return escape(slurm_job.empty() ? job.kind : slurm_job);
}

Row row_of(const FoundTransaction& found) {
  const StoredTransaction& stored = *found.stored;
  const DisplayState display_state = display_state_of(stored);
  const std::string target = name_targets(found.as_receipt());
  if (display_state == DisplayState::foreign || display_state == DisplayState::damaged) {
    return {found.id, stored.is_mine ? "damaged" : user_of(stored) + "'s", "-", "-", "-", "-", "-", "-", "-",
            target};
  }
  const Statistics statistics = found.as_receipt().statistics;
  const bool is_active = display_state == DisplayState::running || display_state == DisplayState::unknown;
  const bool has_backlog = statistics.backlog_entries > 0 || statistics.backlog_bytes > 0;
  return {
      found.id,
      name_of(display_state),
      job_column(stored.job),
      format_duration(
          std::chrono::seconds(std::max<int64_t>(1, Timestamp::now().seconds - stored.began.seconds))),
      format_count(statistics.entries + statistics.removed),
      format_size(statistics.bytes),
      has_backlog ? format_size(statistics.backlog_bytes) : "-",
      is_active && statistics.drain_estimate > Duration{} ? format_duration(statistics.drain_estimate) : "-",
      is_active ? format_size(statistics.scratch_bytes) : "-",
      target};
}

void print_current(const std::vector<FoundTransaction>& all) {
  std::vector<Row> rows{
      {"ID", "STATE", "JOB", "AGE", "ENTRIES", "SIZE", "BACKLOG", "DRAIN", "SCRATCH", "TARGET"}};
  std::string advice;
  for (const FoundTransaction& found : all) {
    rows.push_back(row_of(found));
    const StoredTransaction& stored = *found.stored;
    for (const std::string& problem : {stored.damage, stored.statistics.shipping_error}) {
      if (!problem.empty()) advice += fmt::format("\n{}  {}", found.id, problem);
    }
    if (const std::string reason = reason_for_waiting(found); !reason.empty())
      advice += fmt::format("\n{}  {}: {}", found.id, name_of(display_state_of(stored)), reason);
    if (display_state_of(stored) == DisplayState::dead) {
      advice +=
          fmt::format("\n{}  to save its output first: canny export {} DIR", found.id, found.reference());
    }
    if (const std::string next = next_command(found); !next.empty())
      advice += fmt::format("\n{}  next: {}", found.id, next);
    for (const NextStep& choice : conflict_choices(found))
      advice += fmt::format("\n{}  then, to {}: {}", found.id, choice.purpose, choice.command);
  }
  print_line(format_table(rows, "lllrrrrrrl"));
  if (!advice.empty()) print_line(advice);
}

void print_recent(const std::vector<Receipt>& receipts) {
  std::vector<Row> rows{{"ID", "ENDED AS", "JOB", "BEGAN", "ENTRIES", "SIZE", "TARGET"}};
  for (const Receipt& receipt : receipts) {
    const PublishedAmount& earlier = receipt.checkpoints.published;
    rows.push_back({receipt.id, name_of(receipt.outcome), job_column(receipt.job), format_time(receipt.began),
                    format_count(earlier.entries + earlier.removed + receipt.statistics.entries +
                                 receipt.statistics.removed),
                    format_size(earlier.bytes + receipt.statistics.bytes), name_targets(receipt)});
  }
  print_line(format_table(rows, "llllrrl"));
}

int status(const Invocation& invocation) {
  const std::optional<std::string> given = directory_to_search(invocation);
  if (invocation.has("recursive")) return print_status_below(invocation, given.value_or("."));
  const TransactionListing listing =
      given ? list_directory(invocation.settings, *given, ListingScope::with_subdirectories)
            : list_everywhere(invocation.settings);
  const std::vector<Receipt> recent =
      given ? std::vector<Receipt>{} : ReceiptStore(ReceiptStore::Mode::read).latest_receipts(recent_count);

  if (invocation.format() == OutputFormat::json) {
    Json current = Json::array();
    Json ended = Json::array();
    Json unseen = Json::array();
    for (const Path& target : listing.unseen) unseen.push(escape(target.native()));
    for (const FoundTransaction& found : listing.found) current.push(to_json(found));
    for (const Receipt& receipt : recent) ended.push(to_json(receipt));
    print_line(Json::document({{"transactions", current}, {"recent", ended}, {"unseen", unseen}}).dump());
    return listing.exit_status;
  }
  if (!listing.found.empty()) {
    print_current(listing.found);
  } else if (listing.unseen.empty() && listing.exit_status == 0) {
    log::notice("no transaction is running, held or dead{}",
                given ? " in " + escape(*given) + " itself; --recursive also looks below it" : "");
  }
  if (!listing.found.empty() && !recent.empty()) print_line("");
  if (!recent.empty()) print_recent(recent);
  return listing.exit_status;
}

}  // namespace

Command status_command() {
  return {
      .name = "status",
      .summary = "List transactions, their backlog, and the next command to type",
      .examples = {{"canny status", "List your transactions everywhere, and the last few that ended."},
                   {"canny status out", "List everybody's transactions in out."},
                   {"canny status --recursive /proj",
                    "Search the whole tree. Root sees the details of every user's."}},
      .description =
          "BACKLOG is what has yet to reach the target, DRAIN how long that should take, and SCRATCH the "
          "local space in use; all are a few seconds old at most. Output is safe once its transaction is "
          "held or committed.\n"
          "Without DIR, it looks in the working directory and in the targets that your index names. With "
          "DIR, it needs no index. With --recursive, --give-up-after is how long it waits for a server, by "
          "default one minute.",
      .operands = {"[DIR]", 0, 1},
      .options = {directory_option(),
                  {"recursive", "", "Also search all directories below DIR", "rR"},
                  json_option()},
      .settings = {"give-up-after"},
      .run = status,
  };
}

}  // namespace canny
