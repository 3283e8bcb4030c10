#include "cli/commands/status_kept.hpp"

#include <fmt/core.h>

#include "cli/receipts/receipt_store.hpp"
#include "cli/report/json_documents.hpp"
#include "job/process/account.hpp"
#include "job/text/format.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

bool can_be_undone(const KeptRow& row) {
  return row.found.kept.is_mine && row.found.kept.has_ended && !row.found.kept.has_expired();
}

std::string writer_of(const KeptRow& row) {
  if (!row.found.receipt) return "-";
  const std::string slurm_job = slurm_job_of(row.found.receipt->job);
  return escape(slurm_job.empty() ? row.found.receipt->job.kind : slurm_job);
}

}  // namespace

std::vector<KeptRow> kept_rows(const Settings& settings, const std::optional<Path>& directory) {
  std::vector<KeptRow> rows;
  for (const FoundKept& found : list_kept(settings, directory))
    rows.push_back(
        {found, found.kept.is_mine ? std::optional(size_of(found.target, found.kept)) : std::nullopt});
  return rows;
}

Json to_json(const std::vector<KeptRow>& rows) {
  Json list = Json::array();
  for (const KeptRow& row : rows) {
    const auto& [found, bytes] = row;
    list.push(
        Json::object({{"id", found.kept.id},
                      {"state", found.kept.has_expired() ? "expired" : "kept"},
                      {"target", escape(found.target.path.native())},
                      {"uid", found.kept.uid},
                      {"user", escape(user_name(found.kept.uid))},
                      {"job", found.receipt ? to_json(found.receipt->job) : Json()},
                      {"bytes", bytes ? Json(*bytes) : Json()},
                      {"kept_until", found.kept.expiry},
                      {"next", can_be_undone(row) ? Json("canny undo " + found.reference()) : Json()}}));
  }
  return list;
}

std::string describe(const std::vector<KeptRow>& rows) {
  std::vector<std::vector<std::string>> table{{"ID", "STATE", "JOB", "UNTIL", "SIZE", "TARGET"}};
  std::string advice;
  for (const KeptRow& row : rows) {
    const auto& [found, bytes] = row;
    const std::string state = found.kept.has_expired() ? "expired" : "kept";
    table.push_back({found.kept.id,
                     bytes ? state : fmt::format("{}, {}'s", state, escape(user_name(found.kept.uid))),
                     writer_of(row), found.kept.expiry != 0 ? format_time({found.kept.expiry}) : "-",
                     bytes ? format_size(*bytes) : "-", escape(found.target.path.native())});
    if (!can_be_undone(row)) continue;
    advice = fmt::format(
        "\n\n{0}  to put its old versions back: canny undo {1}\n{0}  to delete them now: canny undo {1} "
        "--discard",
        found.kept.id, found.reference());
  }
  return format_table(table, "llllrl") + advice;
}

}  // namespace canny
