// The table that says what recovery does in each state.
#include <array>

#include "tests/unit/catch.hpp"
#include "txn/format/state.hpp"
#include "txn/publish/recovery.hpp"

namespace canny::test {
namespace {

TEST_CASE("recovery has an action for every state, and never rolls back a half-published one") {
  constexpr std::array states{ManifestState::open,        ManifestState::stalled,     ManifestState::ready,
                              ManifestState::detaching,   ManifestState::attaching,   ManifestState::done,
                              ManifestState::unattaching, ManifestState::undetaching, ManifestState::dropped};
  REQUIRE_THROWS(name_of(static_cast<ManifestState>(states.size())));  // The list above misses no state.

  for (const ManifestState state : states) {
    INFO(name_of(state));
    REQUIRE_NOTHROW(recovery_action(state));
    if (is_half_published(state) || state == ManifestState::done) {
      const RecoveryAction action = recovery_action(state);
      REQUIRE((action == RecoveryAction::finish_commit || action == RecoveryAction::undo_and_hold));
    }
  }
}

}  // namespace
}  // namespace canny::test
