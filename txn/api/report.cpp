#include "txn/api/report.hpp"

#include <algorithm>
#include <utility>

namespace canny {
namespace {

std::optional<Output> after_conflicts(const CommitReport& report, Output output) {
  const auto& unpublished = report.unpublished;
  const auto& conflict_copies = report.conflict_copies;
  if (unpublished.empty() && conflict_copies.empty()) return output;
  const std::string path = output.path + '/';
  for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
    if (const auto copy = conflict_copies.find(std::string_view(path).substr(0, end));
        copy != conflict_copies.end()) {
      if (output.kind == OutputKind::removed) return std::nullopt;
      output.path.replace(0, end, copy->second.path);
      if (output.kind == OutputKind::changed) output.kind = OutputKind::added;
      return output;
    }
    if (unpublished.contains(std::string_view(path).substr(0, end + 1))) return std::nullopt;
  }
  return unpublished.contains(output.path) ? std::nullopt : std::optional(std::move(output));
}

}  // namespace

void Statistics::add_branch(const Statistics& branch) {
  for (const auto counter :
       {&Statistics::entries, &Statistics::removed, &Statistics::bytes, &Statistics::backlog_entries,
        &Statistics::backlog_bytes, &Statistics::scratch_bytes, &Statistics::peak_scratch_bytes,
        &Statistics::reclaimed_bytes, &Statistics::workers, &Statistics::hedges, &Statistics::hedges_won,
        &Statistics::hedged_bytes})
    this->*counter += branch.*counter;
  scratch_wait_time += branch.scratch_wait_time;
  // The branches ship at the same time.
  drain_estimate = std::max(drain_estimate, branch.drain_estimate);
  if (shipping_error.empty()) shipping_error = branch.shipping_error;
}

ConflictRemedy common_remedy(ConflictRemedy one, ConflictRemedy other) {
  if (one == ConflictRemedy::any) return other;
  return other == ConflictRemedy::any ? one : std::min(one, other);
}

std::optional<Output> CommitReport::as_published(Output output) const {
  std::optional<Output> published = after_conflicts(*this, std::move(output));
  if (!published || published->kind == OutputKind::removed) return published;
  if (const auto found = checksums.find(published->path); found != checksums.end())
    published->sha256 = found->second;
  return published;
}

}  // namespace canny
