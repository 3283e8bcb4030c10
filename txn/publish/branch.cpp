#include "txn/publish/branch.hpp"

#include <algorithm>
#include <cstdint>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>

#include "txn/api/transaction_errors.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

// A later value matters more to the user.
enum class Severity : uint8_t { none, cancelled, conflict, error };

struct Failure {
  Severity severity = Severity::none;
  std::exception_ptr exception;
  std::string message;
  std::vector<Problem> conflicts;
  ConflictRemedy remedy = ConflictRemedy::any;
};

template <class Exception>
Failure failure_of(Severity severity, const Exception& exception) {
  return {severity, std::make_exception_ptr(exception), exception.what()};
}

Failure try_action(const Branch& branch, const std::function<void()>& action) {
  try {
    action();
    return {};
  } catch (const Conflict& conflict) {
    return {.severity = Severity::conflict,
            .conflicts = branch.reported(conflict.problems()),
            .remedy = conflict.remedy()};
  } catch (const DataLoss& loss) {
    return failure_of(Severity::error, DataLoss(branch.reported(loss.problems()), loss.hint()));
  } catch (const IoError& error) {
    const std::string& top = branch.target.options().path.native();
    const bool names_target = std::string_view(error.what()).find(escape(top)) != std::string_view::npos;
    if (branch.manifest.header().branch.index == 0 || names_target)
      return {Severity::error, std::current_exception(), error.what()};
    return failure_of(Severity::error, IoError(error, top));
  } catch (const Cancelled&) {
    return {Severity::cancelled, std::current_exception()};
  } catch (const std::exception& error) {
    return {Severity::error, std::current_exception(), error.what()};
  }
}

void throw_worst(const std::vector<Failure>& failures) {
  const Failure& worst = *std::ranges::max_element(failures, {}, &Failure::severity);
  std::vector<Problem> conflicts;
  ConflictRemedy remedy = ConflictRemedy::any;
  for (const Failure& failure : failures) {
    if (!failure.message.empty() && failure.message != worst.message) log::warning("{}", failure.message);
    conflicts.insert(conflicts.end(), failure.conflicts.begin(), failure.conflicts.end());
    remedy = common_remedy(remedy, failure.remedy);
  }
  if (worst.severity == Severity::conflict) throw Conflict(std::move(conflicts), remedy);
  if (worst.exception) std::rethrow_exception(worst.exception);
}

}  // namespace

std::string Branch::reported_path(const std::string& path) const {
  if (manifest.header().branch.index == 0) return path;
  const std::string& top = target.options().path.native();
  return path == "." ? top : top + '/' + path;
}

std::vector<Problem> Branch::reported(std::vector<Problem> problems) const {
  for (Problem& problem : problems) problem.path = reported_path(problem.path);
  return problems;
}

OutputVisitor Branch::with_reported_paths(const OutputVisitor& visit) const {
  if (manifest.header().branch.index == 0) return visit;
  return [branch = *this, visit](Output output) {
    output.path = branch.reported_path(output.path);
    if (!output.old_path.empty()) output.old_path = branch.reported_path(output.old_path);
    visit(output);
  };
}

void for_each_branch(Branches branches, const std::function<void(size_t)>& action) {
  if (branches.empty()) return;
  std::vector<Failure> failures(branches.size());
  const auto run = [&](size_t i) { failures[i] = try_action(branches[i], [&] { action(i); }); };
  {
    std::vector<std::thread> threads;
    threads.reserve(branches.size());
    const ScopeExit join([&] {
      for (std::thread& thread : threads) thread.join();
    });
    for (size_t i = 1; i < branches.size(); ++i) {
      try {
        threads.push_back(start_thread([&run, i] { run(i); }));
      } catch (const std::system_error&) {
        run(i);  // A limit on threads must not keep a branch from being saved or undone.
      }
    }
    run(0);
  }
  throw_worst(failures);
}

void in_branch(const Branch& branch, const std::function<void()>& action) {
  throw_worst({try_action(branch, action)});
}

size_t branch_closed_last(Branches branches) {
  const auto order = [](const Branch& branch) {
    return branch.plan != nullptr ? branch.plan->last_close_order : 0;
  };
  return static_cast<size_t>(std::ranges::max_element(branches, {}, order) - branches.begin());
}

void add_report(const Branch& branch, const CommitReport& report, CommitReport& whole) {
  whole.kept_until = std::max(whole.kept_until, report.kept_until);
  for (const auto list : {&CommitReport::leftovers, &CommitReport::copied, &CommitReport::skipped}) {
    for (Problem& problem : branch.reported(report.*list)) (whole.*list).push_back(std::move(problem));
  }
  for (const std::string& path : report.unpublished) whole.unpublished.insert(branch.reported_path(path));
  for (const auto& [path, sha256] : report.checksums) whole.checksums[branch.reported_path(path)] = sha256;
  for (const auto& [path, copy] : report.conflict_copies)
    whole.conflict_copies[branch.reported_path(path)] = {branch.reported_path(copy.path), copy.is_excerpt};
}

}  // namespace canny
