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
  ManifestState from;
  ManifestState to;
  bool operator==(const Transition&) const = default;
};

// These are all changes of state that canny allows. No state in which the target may be half published leads
// to `dropped`, because `dropped` would delete the old versions in their slots.
constexpr auto transitions = std::to_array<Transition>({
    // A commit takes these steps.
    {ManifestState::open, ManifestState::ready},
    {ManifestState::ready, ManifestState::detaching},
    {ManifestState::ready, ManifestState::attaching},  // There is nothing to detach.
    {ManifestState::detaching, ManifestState::attaching},
    {ManifestState::attaching, ManifestState::done},

    // An undo takes these steps.
    {ManifestState::attaching, ManifestState::unattaching},
    {ManifestState::unattaching, ManifestState::undetaching},
    {ManifestState::detaching, ManifestState::undetaching},
    // The commit's first rename of the manifest reported a failure.
    {ManifestState::ready, ManifestState::undetaching},
    {ManifestState::undetaching, ManifestState::ready},

    // Some output could not ship, and a later commit ships it.
    {ManifestState::open, ManifestState::stalled},
    {ManifestState::stalled, ManifestState::ready},

    // A checkpoint has failed, and the job continues.
    {ManifestState::ready, ManifestState::open},

    // A rollback takes one of these steps.
    {ManifestState::open, ManifestState::dropped},
    {ManifestState::stalled, ManifestState::dropped},
    {ManifestState::ready, ManifestState::dropped},
});

}  // namespace

std::string_view name_of(ManifestState state) { return state_names.at(static_cast<size_t>(state)); }

std::optional<ManifestState> parse_state(std::string_view name) {
  const auto* found = std::find(state_names.begin(), state_names.end(), name);
  if (found == state_names.end()) return std::nullopt;
  return static_cast<ManifestState>(found - state_names.begin());
}

void require_allowed_change(std::string_view transaction, ManifestState from, ManifestState to) {
  if (from == to || std::ranges::find(transitions, Transition{from, to}) != transitions.end()) return;
  throw Error(ErrorKind::io,
              fmt::format("transaction {} cannot go from {} to {}", transaction, name_of(from), name_of(to)),
              "see: canny status");
}

bool is_half_published(ManifestState state) {
  return state == ManifestState::detaching || state == ManifestState::attaching ||
         state == ManifestState::unattaching || state == ManifestState::undetaching;
}

ManifestState combined_state(std::span<const ManifestState> branches) {
  const auto count = [&](ManifestState state) { return std::ranges::count(branches, state); };
  // A commit or a rollback is decided as soon as one branch shows it.
  if (count(ManifestState::done) > 0) return ManifestState::done;
  if (count(ManifestState::dropped) > 0) return ManifestState::dropped;
  if (count(ManifestState::detaching) + count(ManifestState::attaching) == std::ssize(branches))
    return count(ManifestState::detaching) > 0 ? ManifestState::detaching : ManifestState::attaching;
  // A branch that is `ready` beside a half-published one may have been undone already.
  if (std::ranges::any_of(branches, is_half_published))
    return count(ManifestState::unattaching) > 0 ? ManifestState::unattaching : ManifestState::undetaching;
  // One stalled branch proves that the job had ended, so its output is worth keeping.
  if (count(ManifestState::stalled) > 0) return ManifestState::stalled;
  return count(ManifestState::open) > 0 ? ManifestState::open : ManifestState::ready;
}

}  // namespace canny
