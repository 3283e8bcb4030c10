#include "tests/unit/txn/trials.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <catch2/catch.hpp>

#include "txn/base/names.hpp"

namespace canny::test {
namespace {

void check_before_recovery(const Playground& playground, const Tree& old_tree, const Tree& new_tree) {
  const Tree found = playground.visible();
  if (found == old_tree || found == new_tree) return;
  const std::vector<std::string> hidden = playground.hidden();
  REQUIRE(std::count(hidden.begin(), hidden.end(), lock_name) == 1);
  if (!found.contains("marker")) return;
  for (const auto& [path, expected] : new_tree) {
    const bool is_directory = expected.starts_with("40");
    REQUIRE((found.contains(path) && (is_directory || found.at(path) == expected)));
  }
}

void check_after_recovery(const Playground& playground, const Tree& old_tree, const Tree& new_tree,
                          const Told& told, bool has_scratch) {
  for (const Recovery& recovery : recover(playground.where(), Takeover::on_proof)) {
    INFO((recovery.error ? recovery.error->what() : ""));
    REQUIRE(recovery.result != Recovery::Result::failed);
  }
  const Tree found = playground.visible();
  if (told.committed || found != old_tree) REQUIRE(found == new_tree);
  if (told.rolled_back) REQUIRE(found == old_tree);

  const std::vector<StoredTransaction> kept = list_transactions(playground.where());
  REQUIRE(kept.size() <= (found == old_tree && !told.rolled_back ? 1 : 0));
  if (!kept.empty() && (kept[0].state == State::ready || has_scratch)) {
    commit_held(playground.where(), kept[0].id, {});
    REQUIRE(playground.visible() == new_tree);
  } else if (!kept.empty()) {
    roll_back(playground.where(), kept[0].id, Takeover::on_proof);
    REQUIRE(playground.visible() == old_tree);
  }
  if (told.held) REQUIRE(playground.visible() == new_tree);
  REQUIRE_THAT(playground.hidden(), Catch::Equals(std::vector<std::string>{}));
}

// Sanitized builds, and the first round of tests/remove-syncs, fail only a sample of the calls.
size_t stride() {
  const char* text = std::getenv("FAULT_STRIDE");
  return text != nullptr ? std::stoul(text) : 1;
}

void try_each_call(Fault fault, Duration patience, const Stakes& stakes, const Action& before,
                   const Action& action) {
  size_t call = 0;
  // The power also goes just after the end, and what survives that is worth several draws.
  const size_t endings = fault == Fault::partial_power_cut ? 32 : 1;
  for (size_t ended = 0; ended < endings; call += stride()) {
    INFO("fault " << static_cast<int>(fault) << " at call " << call);
    Playground playground;
    playground.patience = patience;
    stakes.make_old_tree(playground);
    const Tree old_tree = playground.visible();
    if (before) then(Fault::kill, playground, before);
    Told told = in_another_process(playground, fault, call, action);
    ended += told.fault_fired ? 0 : 1;
    const bool has_scratch = fault < Fault::kill && call % 2 == 0;
    if (!has_scratch) playground.erase_scratch();
    check_before_recovery(playground, old_tree, stakes.new_tree);
    // Whoever finds a commit half published may undo it instead.
    const std::vector<StoredTransaction> found = list_transactions(playground.where());
    const bool undoes = call % 4 == 3 || fault == Fault::reordering_power_cut;
    if (undoes && !found.empty() && is_half_published(found[0].state)) {
      roll_back(playground.where(), found[0].id, Takeover::on_proof);
      told = {.rolled_back = true};
    }
    check_after_recovery(playground, old_tree, stakes.new_tree, told, has_scratch);
  }
  const size_t points = call / stride() - endings;
  REQUIRE(points * stride() > 20);
  fmt::print("{} fault points: {}\n", points, Catch::getResultCapture().getCurrentTestName());
}

}  // namespace

Told in_another_process(const Playground& playground, Fault fault, size_t call, const Action& action) {
  void* shared = ::mmap(nullptr, sizeof(Told), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const Finally unmapped([&] { ::munmap(shared, sizeof(Told)); });
  Told& told = *new (shared) Told;
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    FaultyStorage storage(fault, call, playground.top / "attic", told.fault_fired);
    try {
      action(playground, storage, told);
    } catch (const Error&) {
      // The user was told of a failure, and promised nothing.
    }
    storage.end();
  }
  int status = -1;
  ::waitpid(child, &status, 0);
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

void recover_all(const Playground& playground, FaultyStorage& storage, Told& /*told*/) {
  recover(playground.where(storage), Takeover::on_proof);
}

void fail_every_call(const Stakes& stakes, const Action& before, const Action& action) {
  SECTION("a power cut") { try_each_call(Fault::power_cut, {}, stakes, before, action); }
  SECTION("a partial power cut") { try_each_call(Fault::partial_power_cut, {}, stakes, before, action); }
  SECTION("a reordering power cut") {
    try_each_call(Fault::reordering_power_cut, {}, stakes, before, action);
  }
  SECTION("a kill") { try_each_call(Fault::kill, {}, stakes, before, action); }
  SECTION("errors from then on") { try_each_call(Fault::errors_from_then_on, {}, stakes, before, action); }
  SECTION("a passing error") {
    // It is met by trying again, or, once patience has run out, by giving up.
    const Fault fault = GENERATE(Fault::error_once, Fault::success_reported_as_failure);
    try_each_call(fault, std::chrono::seconds(GENERATE(0, 5)), stakes, before, action);
  }
}

}  // namespace canny::test
