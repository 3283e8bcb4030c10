#include <fmt/core.h>
#include <unistd.h>
#include <algorithm>
#include <cerrno>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/commands/status_array.hpp"
#include "cli/commands/status_kept.hpp"
#include "cli/commands/status_recursive.hpp"
#include "cli/lookup/listing.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/lookup/messages.hpp"
#include "cli/lookup/named_jobs.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "cli/report/display_state.hpp"
#include "cli/report/json.hpp"
#include "cli/report/json_documents.hpp"
#include "cli/report/output_format.hpp"
#include "cli/report/receipt.hpp"
#include "job/text/format.hpp"
#include "job/text/print.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/object_url.hpp"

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

Json status_document(const TransactionListing& listing, const std::vector<Receipt>& recent) {
  Json current = Json::array();
  Json ended = Json::array();
  Json unseen = Json::array();
  for (const Path& target : listing.unseen) unseen.push(escape(target.native()));
  for (const FoundTransaction& found : listing.found) current.push(to_json(found));
  for (const Receipt& receipt : recent) ended.push(to_json(receipt));
  return Json::document({{"transactions", current}, {"recent", ended}, {"unseen", unseen}});
}

int print_jobs(const NamedJobs& jobs, OutputFormat format) {
  TransactionListing listing;
  std::vector<Receipt> ended;
  for (const FoundTransaction& found : jobs.transactions) {
    if (found.stored) {
      listing.found.push_back(found);
    } else if (found.receipt->has_ended()) {
      ended.push_back(*found.receipt);
    } else {
      throw not_on_target_error(found);
    }
  }
  const auto unanswered =
      std::ranges::find_if(jobs.arrays, [](const JobArray& array) { return array.queue_error.has_value(); });
  if (unanswered != jobs.arrays.end())
    log::warning("{}; any task may still be pending", unanswered->queue_error->what());
  if (format == OutputFormat::json) {
    Json arrays = Json::array();
    for (const JobArray& array : jobs.arrays) arrays.push(to_json(array));
    print_line(status_document(listing, ended).set("arrays", arrays).dump());
    return 0;
  }
  if (!listing.found.empty()) print_current(listing.found);
  if (!listing.found.empty() && !ended.empty()) print_line("");
  if (!ended.empty()) print_recent(ended);
  for (const JobArray& array : jobs.arrays) {
    if (!jobs.transactions.empty() || &array != jobs.arrays.data()) print_line("");
    print_line(describe(array));
  }
  return 0;
}

// Returns nothing if the operand is to be taken as a directory. A directory that exists comes first.
std::optional<NamedJobs> jobs_named_by(const Invocation& invocation) {
  const std::vector<std::string>& operands = invocation.operands;
  const auto is_path = [](const std::string& operand) {
    const activity::WatchedCall watched;
    return operand.find('/') != std::string::npos || ::access((operand + '/').c_str(), F_OK) == 0;
  };
  if (operands.size() > 1 && (invocation.has("recursive") || std::ranges::all_of(operands, is_path)))
    throw Error(ErrorKind::usage, fmt::format("unexpected operand '{}'", escape(operands[1])),
                "status takes one directory, or any number of IDs");
  if (operands.empty() || invocation.has("recursive") || (operands.size() == 1 && is_path(operands.front())))
    return std::nullopt;
  try {
    return find_named_jobs(invocation, operands, SingleTask::is_part_of_its_array, AskSlurm::always);
  } catch (const UnknownName&) {
    if (operands.size() > 1 || invocation.has("target")) throw;
    if (::access(operands.front().c_str(), F_OK) == 0) return std::nullopt;
    throw IoError(errno, "open", operands.front(), "no transaction or array of yours has that id either");
  }
}

std::string describe_scope(const std::string& directory) {
  return " in " + escape(directory) + " itself" +
         (is_object_url(directory) ? "" : "; --recursive also looks below it");
}

int status(const Invocation& invocation) {
  if (const std::optional<NamedJobs> jobs = jobs_named_by(invocation))
    return print_jobs(*jobs, invocation.format());
  const std::optional<std::string> given = directory_to_search(invocation);
  if (invocation.has("recursive")) return print_status_below(invocation, given.value_or("."));
  const TransactionListing listing =
      given ? list_directory(invocation.settings, *given, ListingScope::with_subdirectories)
            : list_everywhere(invocation.settings);
  const std::vector<Receipt> recent =
      given ? std::vector<Receipt>{} : ReceiptStore(ReceiptStore::Mode::read).latest_receipts(recent_count);
  const std::vector<KeptRow> kept = kept_rows(invocation.settings, given);

  if (invocation.format() == OutputFormat::json) {
    print_line(status_document(listing, recent).set("kept", to_json(kept)).dump());
    return listing.exit_status;
  }
  if (!listing.found.empty()) {
    print_current(listing.found);
  } else if (listing.unseen.empty() && listing.exit_status == 0) {
    log::notice("no transaction is running, held or dead{}", given ? describe_scope(*given) : "");
  }
  if (!kept.empty()) print_line((listing.found.empty() ? "" : "\n") + describe(kept));
  if ((!listing.found.empty() || !kept.empty()) && !recent.empty()) print_line("");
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
                   {"canny status s3://lab/run7", "The same for a prefix in S3."},
                   {"canny status 81234", "Sum up the tasks of a Slurm array."},
                   {"canny status --recursive /proj",
                    "Search the whole tree. Root sees the details of every user's."}},
      .description =
          "BACKLOG is what has yet to reach the target, DRAIN how long that should take, and SCRATCH the "
          "local space in use; all are a few seconds old at most. Output is safe once its transaction is "
          "held or committed.\n"
          "A second table lists the old versions that --keep-old has kept, with their size.\n"
          "Without DIR, it looks in the working directory and in the targets that your index names. With "
          "DIR, it needs no index. With --recursive, --give-up-after is how long it waits for a server, by "
          "default one minute.",
      .operands = {"[DIR | ID...]", 0, OperandSpec::any},
      .options = {{"target", "DIR", "The same as the operand DIR; or where to look for the IDs", "t"},
                  {"recursive", "", "Also search all directories below DIR", "rR"},
                  json_option()},
      .settings = {"give-up-after"},
      .run = status,
  };
}

}  // namespace canny
