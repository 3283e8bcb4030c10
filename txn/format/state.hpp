#pragma once

#include <optional>
#include <string_view>

namespace canny {

// state.cpp has the table of the changes that are allowed.
enum class State { open, stalled, ready, detaching, attaching, done, unattaching, undetaching, dropped };

std::string_view name_of(State state);
std::optional<State> parse_state(std::string_view name);

// Throws an Error unless the table allows it. Staying in a state, as when only the owner changes, always is.
void require_allowed_change(std::string_view transaction, State from, State to);

// True while the target may be neither old nor new.
bool is_half_published(State state);

}  // namespace canny
