#include "txn/manifest/state.hpp"

#include <algorithm>
#include <array>

namespace canny {
namespace {

constexpr std::array<std::string_view, 9> names{
    "open", "stalled", "ready", "detaching", "attaching", "done", "unattaching", "undetaching", "dropped"};

}  // namespace

std::string_view name_of(State state) { return names.at(static_cast<size_t>(state)); }

std::optional<State> parse_state(std::string_view name) {
  const auto* found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) return std::nullopt;
  return static_cast<State>(found - names.begin());
}

bool is_half_published(State state) {
  return state == State::detaching || state == State::attaching || state == State::unattaching ||
         state == State::undetaching;
}

}  // namespace canny
