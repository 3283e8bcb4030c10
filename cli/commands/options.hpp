// Options that several commands share, and the reading of their values.
#pragma once

#include <optional>
#include <string>

#include "cli/commands/command.hpp"
#include "cli/records/lookup.hpp"

namespace canny {

// An option's value as `parse` reads it, with the option's name in any error.
template <class Parse>
auto parsed_value(const Invocation& invocation, const std::string& option, Parse parse) {
  const std::optional<std::string> text = invocation.value(option);
  try {
    return text ? std::optional(parse(*text)) : std::nullopt;
  } catch (const Error& error) {
    throw Error(Failure::usage, "--" + option + ": " + error.what(), error.hint());
  }
}

// `-t DIR`, which finds a transaction without the index.
Option lookup_option();

Option force_option();
Takeover takeover_of(const Invocation& invocation);

// Where the rest of a stalled transaction is: what --from says, or else its receipt.
Option from_option();
std::optional<Path> saved_in(const Invocation& invocation, const Found& found);

// Those used to `-t DIR` may give the operand DIR in that way too.
Option directory_option();
std::optional<std::string> directory_operand(const Invocation& invocation);
// The same, for a directory to look for transactions in. Throws if it is missing and the name of one.
std::optional<std::string> directory_to_search(const Invocation& invocation);

}  // namespace canny
