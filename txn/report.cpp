#include "txn/report.hpp"

#include <fmt/core.h>

#include "txn/base/escape.hpp"

namespace canny {
namespace {

std::string summary_of(const std::vector<Problem>& problems) {
  const Problem& first = problems.front();
  const std::string others = problems.size() > 1 ? fmt::format(", and {} more", problems.size() - 1) : "";
  return fmt::format("conflict: {} {}{}", escape(first.path), first.reason, others);
}

}  // namespace

Conflict::Conflict(std::vector<Problem> problems)
    : Error(Failure::busy, summary_of(problems)), problems_(std::move(problems)) {}

}  // namespace canny
