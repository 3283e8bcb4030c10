#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "cli/report/json_documents.hpp"
#include "job/text/format.hpp"
#include "job/text/print.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

// Says what one transaction did to the path that the user asked about.
struct PathChange {
  std::optional<OutputKind> kind;  // This was done to the path itself, or to a directory above it.
  uint64_t below = 0;              // This counts the outputs below the path.

  [[nodiscard]] bool empty() const { return !kind && below == 0; }
};

struct HistoryRow {
  Receipt receipt;
  Timestamp ended;
  PathChange change;
};

// If the path is a symlink, a transaction may have made either the link or what it leads to.
std::vector<Path> meanings_of(const Path& path) {
  if (is_object_url(path.native())) return {resolve_target(path)};
  require_local_path(path.native());
  const Path name = path.filename();
  if (name.empty() || name == "." || name == ".." || name == "/") return {resolve(path)};
  std::vector<Path> paths{resolve(path.has_parent_path() ? path.parent_path() : ".") / name};
  try {
    paths.push_back(resolve(path));
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  return paths;
}

PathChange change_of(const std::vector<Path>& paths, const Receipt& receipt, const OutputSource& outputs) {
  const auto overlaps = [&](const Path& place) {
    return is_within_any(place, paths) ||
           std::ranges::any_of(paths, [&](const Path& path) { return is_within(path, place); });
  };
  // A tool within a job has published nothing itself. If the job has committed, its receipt lists those
  // paths.
  if (receipt.job.labels.contains(enclosing_job_label) || std::ranges::none_of(receipt.targets(), overlaps))
    return {};
  PathChange change;
  outputs([&](const Output& output) {
    const Path place = output.path.starts_with('/') ? Path(output.path) : receipt.target / output.path;
    const bool takes_entries_along =
        output.type == S_IFDIR && (output.kind == OutputKind::moved || output.kind == OutputKind::removed);
    const bool is_path = std::ranges::find(paths, place) != paths.end();
    if (!is_path && is_within_any(place, paths)) {
      ++change.below;
    } else if (is_path || (takes_entries_along && !change.kind && overlaps(place))) {
      change.kind = output.kind;
    }
  });
  return change;
}

size_t limit_of(const Invocation& invocation) {
  const std::optional<std::string> text = invocation.value("last");
  if (!text) return SIZE_MAX;
  size_t limit = 0;
  const std::string_view digits = *text;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), limit);
  if (error != std::errc() || end != digits.end() || limit == 0)
    throw Error(ErrorKind::usage, fmt::format("--last takes a number above 0, not '{}'", escape(digits)));
  return limit;
}

Json rows_to_json(const std::vector<HistoryRow>& rows, bool has_path) {
  Json list = Json::array();
  for (const auto& [receipt, ended, change] : rows) {
    Json row = Json::object({{"id", receipt.id},
                             {"outcome", name_of(receipt.outcome)},
                             {"follows_checkpoint", receipt.follows_checkpoint},
                             {"targets", targets_to_json(receipt)},
                             {"job", to_json(receipt.job)},
                             {"host", escape(receipt.host)},
                             {"began", to_json(receipt.began)},
                             {"ended", to_json(ended)}});
    if (has_path)
      row.set("change", change.kind ? Json(name_of(*change.kind)) : Json()).set("below", change.below);
    list.push(row);
  }
  return Json::document({{"transactions", list}});
}

std::string describe_change(const PathChange& change) {
  const std::string below = change.below > 0 ? format_count(change.below) + " below" : "";
  return change.kind ? name_of(*change.kind) + (below.empty() ? "" : ", " + below) : below;
}

std::string rows_to_table(const std::vector<HistoryRow>& rows, bool has_path) {
  std::vector<std::vector<std::string>> table{
      {"ID", "ENDED", "OUTCOME", "JOB", has_path ? "CHANGE" : "TARGET", "COMMAND"}};
  for (const auto& [receipt, ended, change] : rows) {
    const bool is_partial = receipt.outcome == TransactionStatus::rolled_back && receipt.follows_checkpoint;
    const std::string slurm_job = slurm_job_of(receipt.job);
    table.push_back({receipt.id, format_time(ended), is_partial ? "checkpointed" : name_of(receipt.outcome),
                     slurm_job.empty() ? "-" : escape(slurm_job),
                     has_path ? describe_change(change) : name_targets(receipt),
                     describe_command(receipt.job)});
  }
  return format_table(table, "llllll");
}

int history(const Invocation& invocation) {
  const bool has_path = !invocation.operands.empty();
  const std::vector<Path> paths = has_path ? meanings_of(invocation.operands.front()) : std::vector<Path>{};
  const size_t limit = limit_of(invocation);
  std::vector<HistoryRow> rows;
  const ReceiptStore store(ReceiptStore::Mode::read);
  store.visit_history([&](const Receipt& receipt, Timestamp ended, const OutputSource& outputs) {
    const PathChange change = has_path ? change_of(paths, receipt, outputs) : PathChange{};
    if (!has_path || !change.empty()) rows.push_back({receipt, ended, change});
    return rows.size() < limit;
  });
  if (invocation.format() == OutputFormat::json) {
    print_line(rows_to_json(rows, has_path).dump());
  } else if (!rows.empty()) {
    print_line(rows_to_table(rows, has_path));
  } else if (has_path) {
    log::notice("none of your receipts lists {}", escape(paths.front().native()));
  } else {
    log::notice("you have no receipts of transactions that have ended");
  }
  return 0;
}

}  // namespace

Command history_command() {
  return {
      .name = "history",
      .summary = "List ended transactions, or find those that wrote a path",
      .examples = {{"canny history /proj/run7/result.h5", "See which job made this file."},
                   {"canny history --last 10", "List your ten latest transactions."}},
      .description =
          "Lists your transactions that have ended, newest first. With a PATH, it lists those that added, "
          "changed or removed that path or anything below it. It reads only your own receipts, of which "
          "canny keeps the newest 1,000.",
      .operands = {"[PATH]", 0, 1},
      .options = {{"last", "N", "List only the newest N"}, json_option()},
      .run = history,
  };
}

}  // namespace canny
