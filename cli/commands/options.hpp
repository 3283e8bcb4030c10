// Options that the commands for existing transactions share.
#pragma once

#include <optional>
#include <string>

#include "cli/commands/command.hpp"
#include "cli/records/lookup.hpp"

namespace canny {

// `-t DIR`, which finds a transaction without the index.
Option lookup_option();

Option force_option();
Takeover takeover_of(const Invocation& invocation);

// Where the rest of a stalled transaction is: what --from says, or else its receipt.
Option from_option();
std::optional<Path> kept_in(const Invocation& invocation, const Found& found);

// Those used to `-t DIR` may give the operand DIR in that way too.
Option directory_option();
std::optional<std::string> directory_operand(const Invocation& invocation);

}  // namespace canny
