// Declares the options that several commands share, and reads their values.
#pragma once

#include <optional>
#include <string>

#include "cli/arguments/command.hpp"
#include "cli/lookup/lookup.hpp"

namespace canny {

// Returns the option's value as converted by `parse`, or nothing if the option was not given. If `parse`
// throws, the option's name is added to the error.
template <class Parse>
auto parsed_value(const Invocation& invocation, const std::string& option, Parse parse) {
  const std::optional<std::string> text = invocation.value(option);
  try {
    return text ? std::optional(parse(*text)) : std::nullopt;
  } catch (const Error& error) {
    throw Error(ErrorKind::usage, "--" + option + ": " + error.what(), error.hint());
  }
}

// Declares `-t DIR`, which finds a transaction without the user's index.
CommandOption lookup_option();

CommandOption force_option();
Takeover takeover_of(const Invocation& invocation);

// --from names the directory that holds the unshipped output of a stalled transaction. saved_in() returns
// that directory, or else the one in the transaction's receipt.
CommandOption from_option();
std::optional<Path> saved_in(const Invocation& invocation, const FoundTransaction& found);

// Commands that have the operand DIR also accept `-t DIR`, since users know that form from other commands.
CommandOption directory_option();
std::optional<std::string> directory_operand(const Invocation& invocation);
// Works like directory_operand(), for a directory in which to look for transactions. If no such directory
// exists but a transaction has that name, it throws an error that shows the right command.
std::optional<std::string> directory_to_search(const Invocation& invocation);

}  // namespace canny
