#include "cli/report/display_state.hpp"

#include <fmt/core.h>

#include <array>

#include "txn/base/escape.hpp"

namespace canny {

DisplayState display_state_of(const StoredTransaction& stored) {
  if (!stored.is_mine) return DisplayState::foreign;
  if (!stored.damage.empty()) return DisplayState::damaged;
  if (stored.owner && stored.liveness == Liveness::unknown) return DisplayState::unknown;
  if (stored.owner && stored.liveness == Liveness::alive) {
    if (stored.state == ManifestState::dropped) return DisplayState::cleaning;
    return stored.state == ManifestState::open ? DisplayState::running : DisplayState::committing;
  }
  switch (stored.state) {
    case ManifestState::open: return DisplayState::dead;
    case ManifestState::stalled: return DisplayState::stalled;
    case ManifestState::ready: return DisplayState::held;
    case ManifestState::done:
    case ManifestState::dropped: return DisplayState::cleaning;
    default: return DisplayState::half_published;
  }
}

std::string name_of(DisplayState display_state) {
  constexpr std::array names{"running", "committing",     "unknown",  "held",    "stalled",
                             "dead",    "half_published", "cleaning", "damaged", "foreign"};
  return names.at(static_cast<size_t>(display_state));
}

bool needs_attention(DisplayState display_state) {
  return display_state == DisplayState::held || display_state == DisplayState::stalled ||
         display_state == DisplayState::dead || display_state == DisplayState::damaged;
}

std::string explain_state(const StoredTransaction& stored) {
  const Owner owner = stored.owner.value_or(Owner{});
  const std::string process = fmt::format("process {} on {}", owner.pid, escape(owner.host));
  switch (display_state_of(stored)) {
    case DisplayState::running: return "running, as " + process;
    case DisplayState::committing: return "committing, as " + process;
    case DisplayState::unknown:
      return fmt::format(
          "perhaps running, as {}; if you know that it is not, 'canny recover --force' takes over", process);
    case DisplayState::held: return "held: whole on the target, and hidden";
    case DisplayState::stalled: return "stalled: part of its output could not reach the target";
    case DisplayState::dead:
      if (!stored.may_be_rescued_elsewhere)
        return "dead: its job never finished, so it can be exported but not committed";
      return fmt::format(
          "dead, but may have saved its output in {}, which this node cannot see; look from {}",
          escape(stored.rescue), escape(stored.host));
    case DisplayState::half_published: return "half published: its commit was cut short";
    case DisplayState::cleaning:
      if (stored.state == ManifestState::dropped && !stored.has_manifest) return "without a manifest";
      return stored.state == ManifestState::done ? "committed, with hidden names left to clean"
                                                 : "rolled back, with hidden names left to clean";
    case DisplayState::damaged: return "damaged: " + stored.damage;
    case DisplayState::foreign: break;
  }
  return "another user's";
}

}  // namespace canny
