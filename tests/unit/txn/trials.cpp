#include "tests/unit/txn/trials.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <catch2/catch.hpp>

#include "tests/unit/txn/recovery_checker.hpp"

namespace canny::test {
namespace {

// Sanitized builds and the first round of tests/remove-syncs set FAULT_STRIDE, to fail only a sample of the
// calls.
size_t stride_for(const Stakes& stakes) {
  const char* text = std::getenv("FAULT_STRIDE");
  return text != nullptr ? std::stoul(text) : stakes.stride;
}

// Runs one trial, in which the fault comes at the given call. Returns false if the action ended before that
// call.
bool try_one_call(Fault fault, size_t call, Duration retry_timeout, const Stakes& stakes,
                  const Action& before, const Action& action) {
  INFO("fault " << static_cast<int>(fault) << " at call " << call);
  Playground playground;
  playground.retry_timeout = retry_timeout;
  playground.writer = stakes.writer;
  playground.workers = stakes.workers;
  stakes.make_old_tree(playground);
  const RecoveryChecker checker(playground, stakes, fault);
  Told told = before ? then(Fault::kill, playground, before) : Told{};
  const bool was_stalled = told.stalled;
  told = in_another_process(playground, fault, call, action);
  told.stalled = told.stalled || was_stalled;
  const bool has_fired = told.fault_fired;
  if (fault == Fault::hidden_name_vanishes) {
    checker.check_after_deletion(told);
    return has_fired;
  }

  if (told.of_leftovers) {
    REQUIRE(fault == Fault::errors_of_one_kind);
    return has_fired;
  }

  const bool has_scratch = stakes.needs_scratch || (fault < Fault::kill && call % 2 == 0);
  if (!has_scratch) playground.erase_scratch();
  checker.check_before_recovery();
  // A user who finds a half-published commit may roll it back instead of recovering it.
  const bool undoes = call % 4 == 3 || fault == Fault::reordering_power_cut;
  for (const StoredTransaction& found : list_transactions(playground.where())) {
    if (!undoes || !is_half_published(found.state)) continue;
    roll_back(playground.where(), found.id, Takeover::on_proof);
    told = {.checkpointed = told.checkpointed, .rolled_back = true};
  }
  checker.check_after_recovery(told, has_scratch);
  return has_fired;
}

void try_each_call(Fault fault, Duration retry_timeout, const Stakes& stakes, const Action& before,
                   const Action& action) {
  const size_t stride = stride_for(stakes);
  // The power also fails just after the action ends. A partial power cut keeps a random half of the unsynced
  // changes, so that case runs with several seeds.
  const size_t runs_past_the_end = fault == Fault::partial_power_cut ? 32 / stakes.stride : 1;
  size_t points = 0;
  // Each kind of fault starts at a different call, so that the kinds together cover the calls that a stride
  // skips.
  for (size_t call = static_cast<size_t>(fault) % stride, ended = 0; ended < runs_past_the_end;
       call += stride)
    ++(try_one_call(fault, call, retry_timeout, stakes, before, action) ? points : ended);
  REQUIRE((points + 1) * stride > 20);
  fmt::print("{} fault points: {}\n", points, Catch::getResultCapture().getCurrentTestName());
}

}  // namespace

Told in_another_process(const Playground& playground, Fault fault, size_t call, const Action& action) {
  void* shared = ::mmap(nullptr, sizeof(Told), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const ScopeExit unmapped([&] { ::munmap(shared, sizeof(Told)); });
  Told& told = *new (shared) Told;
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    FaultyStorage storage(fault, call, playground.top / "attic", told.fault_fired);
    storage.delete_hidden_name = [&] { playground.delete_hidden_name(call); };
    try {
      action(playground, storage, told);
    } catch (const Error& error) {
      // canny has reported a failure to the user, and has promised nothing.
      told.has_data_loss = reports_loss(error);
    }
    storage.end();
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  const bool has_hung = WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;
  REQUIRE_FALSE(has_hung);
  REQUIRE(status == 0);
  return told;
}

std::string only_id(const Playground& playground) { return list_transactions(playground.where()).at(0).id; }

void commit_the_held(const Playground& playground, FaultyStorage& storage, Told& told) {
  told.held = true;
  commit_held(playground.where(storage), only_id(playground), {});
  told.committed = true;
}

void roll_back_the_found(const Playground& playground, FaultyStorage& storage, Told& told) {
  roll_back(playground.where(storage), only_id(playground), Takeover::on_proof);
  told.rolled_back = true;
}

void recover_all(const Playground& playground, FaultyStorage& storage, Told& told) {
  for (const Recovery& recovery : recover(playground.where(storage), Takeover::on_proof)) {
    told.committed = recovery.result == Recovery::Result::committed;
    told.rolled_back = recovery.result == Recovery::Result::rolled_back;
    if (recovery.error) told.has_data_loss = reports_loss(*recovery.error);
  }
}

void fail_every_call(const Stakes& stakes, const Action& before, const Action& action) {
  SECTION("a power cut") { try_each_call(Fault::power_cut, {}, stakes, before, action); }
  SECTION("a partial power cut") { try_each_call(Fault::partial_power_cut, {}, stakes, before, action); }
  SECTION("a reordering power cut") {
    try_each_call(Fault::reordering_power_cut, {}, stakes, before, action);
  }
  SECTION("a kill") { try_each_call(Fault::kill, {}, stakes, before, action); }
  SECTION("errors from then on") { try_each_call(Fault::errors_from_then_on, {}, stakes, before, action); }
  // A short retry timeout lets canny retry and repair before it reports the failure.
  constexpr Duration brief = std::chrono::milliseconds(15);
  SECTION("errors of one kind") { try_each_call(Fault::errors_of_one_kind, brief, stakes, before, action); }
  SECTION("a hidden name that vanishes") {
    try_each_call(Fault::hidden_name_vanishes, brief, stakes, before, action);
  }
  SECTION("a passing error") {
    // With a retry timeout of 5 s, canny retries the call. With a timeout of 0, it reports the failure.
    const Fault fault = GENERATE(Fault::error_once, Fault::success_reported_as_failure);
    try_each_call(fault, std::chrono::seconds(GENERATE(0, 5)), stakes, before, action);
  }
}

}  // namespace canny::test
