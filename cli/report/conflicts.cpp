#include "cli/report/conflicts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "job/api/error_report.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/object_url.hpp"

namespace canny {

std::string list_conflict_copies(const CommitReport& report) {
  std::vector<Problem> lines;
  lines.reserve(report.conflict_copies.size());
  for (const auto& [path, copy] : report.conflict_copies) {
    lines.push_back(
        {path, fmt::format("{} {}", copy.is_excerpt ? "the bytes that you wrote are in" : "yours is",
                           escape(copy.path))});
  }
  return list_problems("kept both: ", lines);
}

std::string advice_on_shared_files(const Receipt& receipt) {
  if (receipt.job.kind != "run" || is_object_url(receipt.target.native()) || !receipt.error_report ||
      std::ranges::count(receipt.error_report->conflicts, made_by_another, &Problem::reason) == 0)
    return "";
  return "\n  if jobs share a file that the first one creates and all append to, name it with --direct "
         "(--canny-direct in Slurm) next time";
}

}  // namespace canny
