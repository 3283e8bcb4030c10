#include "cli/parser/usage_errors.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "cli/commands/commands.hpp"
#include "cli/help/help.hpp"
#include "cli/settings/spelling.hpp"
#include "job/text/format.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

using Arguments = std::vector<std::string>;

// Maps the names that other programs use to canny's commands.
constexpr std::array<std::pair<std::string_view, const char*>, 12> synonyms{{
    {"ls", "status"},
    {"list", "status"},
    {"abort", "rollback"},
    {"discard", "rollback"},
    {"publish", "commit"},
    {"copy", "cp"},
    {"mv", "cp --move"},
    {"move", "cp --move"},
    {"remove", "rm"},
    {"tar", "extract"},
    {"unzip", "extract"},
    {"version", "--version"},
}};

std::string unknown_command_hint(const std::string& name, const Arguments& arguments) {
  Arguments names;
  for (const Command& command : public_commands(all_commands())) names.push_back(command.name);
  const auto real = std::ranges::find_first_of(arguments, names);
  if (real != arguments.end() && looks_like_option(arguments.front())) {
    return fmt::format("an option with a value goes after the command: canny {} [OPTIONS]", *real);
  }
  if (name.find('/') != std::string::npos) return "to run a program: canny run -- " + shell_quote(name);

  for (const auto& [other, own] : synonyms) {
    if (other == name) return fmt::format("did you mean 'canny {}'?", own);
  }
  const std::optional<std::string> guess =
      closest_match(name, looks_like_option(name) ? Arguments{"--help", "--version"} : names);
  return guess ? fmt::format("did you mean 'canny {}'?", *guess) : "'canny --help' lists the commands";
}

// Returns the option that the token names. For a group such as `-qt`, that is the last letter's option.
// Returns null if the token is no known option, or is a short option that already contains its value, as
// `-tDIR` does.
const CommandOption* find_option(const std::vector<CommandOption>& options, const std::string& token) {
  const auto find = [&](const auto& predicate) {
    const auto found = std::ranges::find_if(options, predicate);
    return found == options.end() ? nullptr : &*found;
  };
  if (!looks_like_option(token)) return nullptr;
  if (token.starts_with("--")) {
    return find(
        [&](const CommandOption& option) { return "--" + option.name == token.substr(0, token.find('=')); });
  }
  const CommandOption* last = nullptr;
  for (const char letter : token.substr(1)) {
    if (last != nullptr && last->needs_value()) return nullptr;
    last = find(
        [&](const CommandOption& option) { return option.short_names.find(letter) != std::string::npos; });
    if (last == nullptr) return nullptr;
  }
  return last;
}

}  // namespace

bool looks_like_option(const std::string& token) { return token.size() > 1 && token.front() == '-'; }

Error usage_error(const Command& command, const std::string& message) {
  return {ErrorKind::usage, message,
          fmt::format("usage: {}    more: canny {} --help", usage_of(command), command.name)};
}

Error unknown_command(const std::string& name, const Arguments& arguments) {
  return {ErrorKind::usage, fmt::format("unknown command '{}'", escape(name)),
          unknown_command_hint(name, arguments)};
}

Error unknown_option(const Command& command, const std::string& token) {
  Arguments names;
  for (const CommandOption& option : all_options(command)) names.push_back("--" + option.name);
  const std::string name = token.substr(0, token.find('='));
  const std::optional<std::string> guess = closest_match(name, names);
  return usage_error(command, fmt::format("unknown option '{}'{}", escape(name),
                                          guess ? fmt::format("; did you mean '{}'?", *guess) : ""));
}

void check_values(const Command& command, const Arguments& tokens) {
  const std::vector<CommandOption> options = all_options(command);
  for (auto token = tokens.begin(); token != tokens.end(); ++token) {
    if (command.operands.is_program_to_run && !looks_like_option(*token)) return;
    const CommandOption* option = find_option(options, *token);
    if (option == nullptr) continue;
    const size_t equals = token->find('=');
    if (option->value.empty()) {
      if (equals == std::string::npos || token->substr(equals) == "=true") continue;
      throw usage_error(command, fmt::format("--{} takes no value", option->name));
    }
    if (equals == token->size() - 1)
      throw usage_error(command, fmt::format("the value of --{} is empty", option->name));
    if (option->is_value_optional) continue;
    if (equals == std::string::npos && (++token == tokens.end() || find_option(options, *token) != nullptr)) {
      throw usage_error(command, fmt::format("--{} needs a value: {}", option->name, option_syntax(*option)));
    }
  }
}

}  // namespace canny
