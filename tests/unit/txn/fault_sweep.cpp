#include "tests/unit/txn/fault_sweep.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/recovery_checker.hpp"

namespace canny::test {
namespace {

// tests/run without --long, and the first round of tests/remove-syncs, set FAULT_STRIDE to fail only a sample
// of the calls.
size_t stride_for(const SweepOptions& sweep) {
  const char* text = std::getenv("FAULT_STRIDE");
  // A transaction makes its calls once for each target, so a sample of several targets can be sparser.
  const size_t targets = std::max<size_t>(sweep.targets.size(), 1);
  return std::max<size_t>(text != nullptr ? std::stoul(text) * targets * sweep.sparseness : sweep.stride,
                          sweep.min_stride);
}

// Runs one trial, in which the fault comes at the given call. Returns false if the action ended before that
// call.
bool try_one_call(Fault fault, size_t call, Duration retry_timeout, const SweepOptions& sweep,
                  const Action& before, const Action& action) {
  INFO("fault " << static_cast<int>(fault) << " at call " << call);
  TestEnvironment environment;
  environment.retry_timeout = retry_timeout;
  environment.writer = sweep.writer;
  environment.workers = sweep.workers;
  if (!sweep.targets.empty()) environment.targets.clear();
  for (const std::string& name : sweep.targets) environment.targets.push_back(environment.target / name);
  sweep.make_old_tree(environment);
  const RecoveryChecker checker(environment, sweep, fault);
  ReportedOutcome reported = before ? run_then_inject(Fault::kill, environment, before) : ReportedOutcome{};
  const bool was_stalled = reported.stalled;
  reported = run_with_fault(environment, fault, call, action);
  reported.stalled = reported.stalled || was_stalled;
  const bool has_fired = reported.fault_fired;
  if (fault == Fault::hidden_name_vanishes) {
    checker.check_after_deletion(reported);
    return has_fired;
  }

  if (reported.has_leftovers) {
    REQUIRE(fault == Fault::errors_of_one_kind);
    return has_fired;
  }

  const bool has_scratch = sweep.needs_scratch || (fault < Fault::kill && call % 2 == 0);
  if (!has_scratch) environment.erase_scratch();
  checker.check_before_recovery();
  // A user who finds a half-published commit may roll it back instead of recovering it.
  const bool undoes = call % 4 == 3 || fault == Fault::reordering_power_cut;
  for (const StoredTransaction& found : list_transactions(environment.target_options())) {
    if (!undoes || !is_half_published(found.state)) continue;
    roll_back(environment.target_options(), found.id, Takeover::if_proven_dead);
    reported = {.checkpointed = reported.checkpointed, .rolled_back = true};
  }
  if (!sweep.targets.empty()) checker.check_after_recovery_in(call / 4 % sweep.targets.size(), reported);
  checker.check_after_recovery(reported, has_scratch);
  return has_fired;
}

void try_each_call(Fault fault, Duration retry_timeout, const SweepOptions& sweep, const Action& before,
                   const Action& action) {
  const size_t stride = stride_for(sweep);
  // The power also fails just after the action ends. A partial power cut keeps a random half of the unsynced
  // changes, so that case runs with several seeds.
  const size_t runs_past_the_end = fault == Fault::partial_power_cut ? 32 / sweep.stride : 1;
  size_t points = 0;
  // Each kind of fault starts at a different call, so that the kinds together cover the calls that a stride
  // skips.
  for (size_t call = static_cast<size_t>(fault) % stride, ended = 0; ended < runs_past_the_end;
       call += stride)
    ++(try_one_call(fault, call, retry_timeout, sweep, before, action) ? points : ended);
  REQUIRE((points + 1) * stride > 20);
  fmt::print("{} fault points: {}\n", points, Catch::getResultCapture().getCurrentTestName());
}

}  // namespace

ReportedOutcome run_with_fault(const TestEnvironment& environment, Fault fault, size_t call,
                               const Action& action) {
  void* shared =
      ::mmap(nullptr, sizeof(ReportedOutcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const ScopeExit unmapped([&] { ::munmap(shared, sizeof(ReportedOutcome)); });
  ReportedOutcome& reported = *new (shared) ReportedOutcome;
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    FaultyStorage storage(fault, call, environment.top / "holding", reported.fault_fired);
    storage.delete_hidden_name = [&] { environment.delete_hidden_name(call); };
    try {
      action(environment, storage, reported);
    } catch (const Error& error) {
      // canny has reported a failure to the user, and has promised nothing.
      reported.has_data_loss = reports_loss(error);
    }
    storage.end_process();
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  const bool has_hung = WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;
  REQUIRE_FALSE(has_hung);
  REQUIRE(status == 0);
  return reported;
}

std::string only_id(const TestEnvironment& environment) {
  return list_transactions(environment.target_options()).at(0).id;
}

void commit_held_transaction(const TestEnvironment& environment, FaultyStorage& storage,
                             ReportedOutcome& reported) {
  reported.held = true;
  commit_held(environment.target_options(storage), only_id(environment), {});
  reported.committed = true;
}

void roll_back_transaction(const TestEnvironment& environment, FaultyStorage& storage,
                           ReportedOutcome& reported) {
  roll_back(environment.target_options(storage), only_id(environment), Takeover::if_proven_dead);
  reported.rolled_back = true;
}

void recover_all(const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
  for (const Recovery& recovery : recover(environment.target_options(storage), Takeover::if_proven_dead)) {
    reported.committed = recovery.result == Recovery::Result::committed;
    reported.rolled_back = recovery.result == Recovery::Result::rolled_back;
    if (recovery.error) reported.has_data_loss = reports_loss(*recovery.error);
  }
}

Action refusing_the_marker(const Action& action) {
  return [action](const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
    storage.refuses = [](Storage::Name name) { return name == "marker"; };
    action(environment, storage, reported);
  };
}

Action dying_at(const std::string& name, const Action& action) {
  return
      [name, action](const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
        storage.fatal_rename_prefix = name;
        action(environment, storage, reported);
      };
}

void fail_every_call(const SweepOptions& sweep, const Action& before, const Action& action) {
  SECTION("a power cut") { try_each_call(Fault::power_cut, {}, sweep, before, action); }
  SECTION("a partial power cut") { try_each_call(Fault::partial_power_cut, {}, sweep, before, action); }
  SECTION("a reordering power cut") { try_each_call(Fault::reordering_power_cut, {}, sweep, before, action); }
  SECTION("a kill") { try_each_call(Fault::kill, {}, sweep, before, action); }
  SECTION("errors from then on") { try_each_call(Fault::errors_from_then_on, {}, sweep, before, action); }
  // A short retry timeout lets canny retry and repair before it reports the failure.
  constexpr Duration brief = std::chrono::milliseconds(15);
  SECTION("errors of one kind") { try_each_call(Fault::errors_of_one_kind, brief, sweep, before, action); }
  SECTION("a hidden name that vanishes") {
    try_each_call(Fault::hidden_name_vanishes, brief, sweep, before, action);
  }
  SECTION("a passing error") {
    // With a retry timeout of 5 s, canny retries the call. With a timeout of 0, it reports the failure.
    const Fault fault = GENERATE(Fault::error_once, Fault::success_reported_as_failure);
    try_each_call(fault, std::chrono::seconds(GENERATE(0, 5)), sweep, before, action);
  }
}

}  // namespace canny::test
