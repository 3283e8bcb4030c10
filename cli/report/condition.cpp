#include "cli/report/condition.hpp"

#include <fmt/core.h>

#include <array>

#include "cli/report/words.hpp"

namespace canny {

Condition condition_of(const StoredTransaction& stored) {
  if (!stored.is_mine) return Condition::foreign;
  if (!stored.damage.empty()) return Condition::damaged;
  if (stored.owner && stored.liveness == Liveness::unknown) return Condition::unknown;
  if (stored.owner && stored.liveness == Liveness::alive) {
    if (stored.state == State::dropped) return Condition::cleaning;
    return stored.state == State::open ? Condition::running : Condition::committing;
  }
  switch (stored.state) {
    case State::open: return Condition::dead;
    case State::stalled: return Condition::stalled;
    case State::ready: return Condition::held;
    case State::done:
    case State::dropped: return Condition::cleaning;
    default: return Condition::half_published;
  }
}

std::string name_of(Condition condition) {
  constexpr std::array names{"running", "committing",     "unknown",  "held",    "stalled",
                             "dead",    "half_published", "cleaning", "damaged", "foreign"};
  return names.at(static_cast<size_t>(condition));
}

std::string next_command(const StoredTransaction& stored, const Path& target, Index index) {
  const std::string directory = shell_word(target.string());
  const std::string id = index == Index::has_it ? stored.id : fmt::format("{} -t {}", stored.id, directory);
  switch (condition_of(stored)) {
    case Condition::held:
    case Condition::stalled: return "canny commit " + id;
    case Condition::unknown:
    case Condition::damaged: return "canny show " + id;
    case Condition::cleaning:
      if (stored.owner && stored.liveness == Liveness::alive) return "";
      [[fallthrough]];
    case Condition::dead:
    case Condition::half_published: return "canny recover " + directory;
    default: return "";
  }
}

}  // namespace canny
