#include "job/api/error_report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <new>
#include <system_error>

#include "job/process/cancellation.hpp"
#include "job/text/format.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

constexpr size_t max_listed = 20;

}  // namespace

ErrorReport ErrorReport::from(const std::exception& error) {
  if (dynamic_cast<const Cancelled*>(&error) != nullptr && cancelling_signal() != 0) {
    return {error.what(), "", 128 + cancelling_signal()};
  }
  if (const auto* conflict = dynamic_cast<const Conflict*>(&error)) {
    return {error.what(), conflict->hint(),  static_cast<int>(conflict->kind()), conflict->problems(),
            {},           conflict->remedy()};
  }
  if (const auto* known = dynamic_cast<const Error*>(&error)) {
    ErrorReport error_report{error.what(), known->hint(), static_cast<int>(known->kind())};
    if (const auto* loss = dynamic_cast<const DataLoss*>(&error)) error_report.lost = loss->problems();
    error_report.rules_out_commit =
        !error_report.lost.empty() || dynamic_cast<const TargetDeleted*>(&error) != nullptr;
    error_report.has_changed_target = dynamic_cast<const UndoIncomplete*>(&error) != nullptr;
    return error_report;
  }
  const int exit_status = static_cast<int>(ErrorKind::io);
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr)
    return {"out of memory", "give the job more memory", exit_status};
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  if (system != nullptr && system->code() == std::errc::resource_unavailable_try_again)
    return {"cannot start a thread: out of memory, or at the limit of processes", "check `ulimit -a`",
            exit_status};
  return {escape(error.what()), "", exit_status};
}

std::string describe(const ErrorReport& error_report) {
  // The message itself names the first path, so a list is needed only if there are more.
  return error_report.message +
         (error_report.conflicts.size() > 1 ? list_problems("", error_report.conflicts) : "") +
         (error_report.lost.size() > 1 ? list_problems("", error_report.lost) : "") +
         (error_report.hint.empty() ? "" : "\n  " + error_report.hint);
}

std::string list_problems(std::string_view label, const std::vector<Problem>& problems) {
  std::string text;
  for (size_t i = 0; i < std::min(problems.size(), max_listed); ++i) {
    text += fmt::format("\n  {}{}: {}", label, escape(problems[i].path), problems[i].reason);
  }
  if (problems.size() <= max_listed) return text;
  return fmt::format("{}\n  and {} more; --json lists them all", text,
                     format_count(problems.size() - max_listed));
}

}  // namespace canny
