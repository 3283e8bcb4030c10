#include "txn/format/state.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "txn/base/error.hpp"

namespace canny {
namespace {

constexpr std::array<std::string_view, 9> names{
    "open", "stalled", "ready", "detaching", "attaching", "done", "unattaching", "undetaching", "dropped"};

// No state in which the target may be half published leads to `dropped`, which would delete the old versions.
constexpr std::array<std::pair<State, State>, 16> transitions{{
    {State::open, State::ready},
    {State::open, State::stalled},
    {State::open, State::dropped},
    {State::stalled, State::ready},
    {State::stalled, State::dropped},
    {State::ready, State::open},  // A checkpoint failed, and the job goes on.
    {State::ready, State::detaching},
    {State::ready, State::attaching},    // There is nothing to detach.
    {State::ready, State::undetaching},  // The first rename of a commit reported a failure.
    {State::ready, State::dropped},
    {State::detaching, State::attaching},
    {State::detaching, State::undetaching},
    {State::attaching, State::done},
    {State::attaching, State::unattaching},
    {State::unattaching, State::undetaching},
    {State::undetaching, State::ready},
}};

}  // namespace

std::string_view name_of(State state) { return names.at(static_cast<size_t>(state)); }

std::optional<State> parse_state(std::string_view name) {
  const auto* found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) return std::nullopt;
  return static_cast<State>(found - names.begin());
}

void require_allowed_change(std::string_view transaction, State from, State to) {
  if (from == to || std::ranges::find(transitions, std::pair(from, to)) != transitions.end()) return;
  throw Error(Failure::io,
              fmt::format("transaction {} cannot go from {} to {}", transaction, name_of(from), name_of(to)),
              "see: canny status");
}

bool is_half_published(State state) {
  return state == State::detaching || state == State::attaching || state == State::unattaching ||
         state == State::undetaching;
}

}  // namespace canny
