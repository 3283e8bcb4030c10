// Lets root do a piece of work with another user's ids, in a child process. That works under root squash, and
// keeps root from parsing or deleting anything that a user controls.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "txn/base/basics.hpp"
#include "txn/base/escape.hpp"

namespace canny {

// Any thread may call a LineSink. A line must not contain a newline, and must not be a single dot.
using LineSink = std::function<void(const std::string& line)>;

// Runs `work` in a child that has the user's ids and groups, no terminal, and almost no environment.
// `receive` gets each line that the work sends, and must not trust it. The calling process must have only one
// thread, and no other children.
//
// Returns an empty string on success, and otherwise says what went wrong. The user can stop the child, and a
// file server can hang it. So the child is killed if it sends nothing for the time `patience`.
std::string run_as_user(uint32_t uid, Duration patience, const std::function<void(const LineSink&)>& work,
                        const LineSink& receive);

// Escapes text from such a child, which should already be escaped.
inline std::string printable(const std::string& text) { return escape(unescape(text)); }

}  // namespace canny
