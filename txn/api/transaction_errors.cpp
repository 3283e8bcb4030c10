#include "txn/api/transaction_errors.hpp"

#include <fmt/core.h>

#include <string_view>

#include "txn/base/escape.hpp"

namespace canny {
namespace {

std::string summary_of(std::string_view kind, const std::vector<Problem>& problems) {
  const Problem& first = problems.front();
  const std::string others = problems.size() > 1 ? fmt::format(", and {} more", problems.size() - 1) : "";
  return fmt::format("{}: {} {}{}", kind, escape(first.path), first.reason, others);
}

}  // namespace

Conflict::Conflict(std::vector<Problem> problems, ConflictRemedy remedy, std::string hint)
    : Error(ErrorKind::busy, summary_of("conflict", problems), std::move(hint)),
      problems_(std::move(problems)),
      remedy_(remedy) {}

DataLoss::DataLoss(std::vector<Problem> problems, std::string hint)
    : Error(ErrorKind::io, summary_of("data lost", problems), std::move(hint)),
      problems_(std::move(problems)) {}

TargetMoved::TargetMoved(const Path& path, Path new_path)
    : Error(ErrorKind::io,
            new_path.empty() ? fmt::format("{} was renamed, replaced or unmounted while canny was using it",
                                           escape(path.native()))
                             : fmt::format("{} was renamed to {} while canny was using it",
                                           escape(path.native()), escape(new_path.native())),
            new_path.empty()
                ? "the output is hidden in the directory that had this path; put that back, or name it with "
                  "-t DIR"
                : "a commit now publishes under the new name; `canny export` copies the output elsewhere"),
      old_path_(path),
      new_path_(std::move(new_path)) {}

}  // namespace canny
