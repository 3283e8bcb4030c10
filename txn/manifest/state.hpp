#pragma once

#include <optional>
#include <string_view>

namespace canny {

//   open → ready → detaching → attaching → done       undo: unattaching → undetaching → ready
//   open ⇄ stalled                                    open | stalled | ready → dropped
enum class State { open, stalled, ready, detaching, attaching, done, unattaching, undetaching, dropped };

std::string_view name_of(State state);
std::optional<State> parse_state(std::string_view name);

// True while the target may be neither old nor new.
bool is_half_published(State state);

}  // namespace canny
