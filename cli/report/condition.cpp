#include "cli/report/condition.hpp"

#include <fmt/core.h>

#include <array>

#include "cli/report/words.hpp"
#include "txn/base/escape.hpp"

namespace canny {

Condition condition_of(const StoredTransaction& stored) {
  if (!stored.is_mine) return Condition::foreign;
  if (!stored.damage.empty()) return Condition::damaged;
  if (stored.owner && stored.liveness == Liveness::unknown) return Condition::unknown;
  if (stored.owner && stored.liveness == Liveness::alive) {
    if (stored.state == ManifestState::dropped) return Condition::cleaning;
    return stored.state == ManifestState::open ? Condition::running : Condition::committing;
  }
  switch (stored.state) {
    case ManifestState::open: return Condition::dead;
    case ManifestState::stalled: return Condition::stalled;
    case ManifestState::ready: return Condition::held;
    case ManifestState::done:
    case ManifestState::dropped: return Condition::cleaning;
    default: return Condition::half_published;
  }
}

std::string name_of(Condition condition) {
  constexpr std::array names{"running", "committing",     "unknown",  "held",    "stalled",
                             "dead",    "half_published", "cleaning", "damaged", "foreign"};
  return names.at(static_cast<size_t>(condition));
}

bool needs_attention(Condition condition) {
  return condition == Condition::held || condition == Condition::stalled || condition == Condition::dead ||
         condition == Condition::damaged;
}

std::string explain(const StoredTransaction& stored) {
  const Owner owner = stored.owner.value_or(Owner{});
  const std::string process = fmt::format("process {} on {}", owner.pid, escape(owner.host));
  switch (condition_of(stored)) {
    case Condition::running: return "running, as " + process;
    case Condition::committing: return "committing, as " + process;
    case Condition::unknown:
      return fmt::format(
          "perhaps running, as {}; if you know that it is not, 'canny recover --force' takes over", process);
    case Condition::held: return "held: whole on the target, and hidden";
    case Condition::stalled: return "stalled: part of its output could not reach the target";
    case Condition::dead: return "dead: its job never finished, so it can be exported but not committed";
    case Condition::half_published: return "half published: its commit was cut short";
    case Condition::cleaning:
      if (stored.state == ManifestState::dropped && !stored.has_manifest) return "without a manifest";
      return stored.state == ManifestState::done ? "committed, with hidden names left to clean"
                                                 : "rolled back, with hidden names left to clean";
    case Condition::damaged: return "damaged: " + stored.damage;
    case Condition::foreign: break;
  }
  return "another user's";
}

std::string next_command(const Found& found) {
  if (!found.stored) return "";
  if (found.kept_without_manifest) return "canny export " + found.reference() + " DIR";
  const StoredTransaction& stored = *found.stored;
  switch (condition_of(stored)) {
    case Condition::held:
    case Condition::stalled: return "canny commit " + found.reference();
    case Condition::unknown:
    case Condition::damaged: return "canny show " + found.reference();
    case Condition::cleaning:
      if (stored.owner && stored.liveness == Liveness::alive) return "";
      [[fallthrough]];
    case Condition::dead:
    case Condition::half_published: return "canny recover " + shell_word(found.target.path.string());
    default: return "";
  }
}

}  // namespace canny
