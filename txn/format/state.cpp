#include "txn/format/state.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "txn/base/error.hpp"

namespace canny {
namespace {

constexpr std::array<std::string_view, 9> state_names{
    "open", "stalled", "ready", "detaching", "attaching", "done", "unattaching", "undetaching", "dropped"};

struct Transition {
  State from;
  State to;
  bool operator==(const Transition&) const = default;
};

// These are all changes of state that canny allows. No state in which the target may be half published leads
// to `dropped`, because `dropped` would delete the old versions in their slots.
constexpr auto transitions = std::to_array<Transition>({
    // A commit takes these steps.
    {State::open, State::ready},
    {State::ready, State::detaching},
    {State::ready, State::attaching},  // There is nothing to detach.
    {State::detaching, State::attaching},
    {State::attaching, State::done},

    // An undo takes these steps.
    {State::attaching, State::unattaching},
    {State::unattaching, State::undetaching},
    {State::detaching, State::undetaching},
    {State::ready, State::undetaching},  // The commit's first rename of the manifest reported a failure.
    {State::undetaching, State::ready},

    // Some output could not ship, and a later commit ships it.
    {State::open, State::stalled},
    {State::stalled, State::ready},

    // A checkpoint has failed, and the job continues.
    {State::ready, State::open},

    // A rollback takes one of these steps.
    {State::open, State::dropped},
    {State::stalled, State::dropped},
    {State::ready, State::dropped},
});

}  // namespace

std::string_view name_of(State state) { return state_names.at(static_cast<size_t>(state)); }

std::optional<State> parse_state(std::string_view name) {
  const auto* found = std::find(state_names.begin(), state_names.end(), name);
  if (found == state_names.end()) return std::nullopt;
  return static_cast<State>(found - state_names.begin());
}

void require_allowed_change(std::string_view transaction, State from, State to) {
  if (from == to || std::ranges::find(transitions, Transition{from, to}) != transitions.end()) return;
  throw Error(Failure::io,
              fmt::format("transaction {} cannot go from {} to {}", transaction, name_of(from), name_of(to)),
              "see: canny status");
}

bool is_half_published(State state) {
  return state == State::detaching || state == State::attaching || state == State::unattaching ||
         state == State::undetaching;
}

}  // namespace canny
