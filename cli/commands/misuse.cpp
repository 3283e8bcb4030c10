#include "cli/commands/misuse.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "cli/commands/commands.hpp"
#include "cli/help/help.hpp"
#include "cli/report/words.hpp"
#include "cli/settings/spelling.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

using Words = std::vector<std::string>;

// What other programs call the same thing.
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

std::string advice_on_command(const std::string& name, const Words& arguments) {
  Words names;
  for (const Command& command : public_commands(all_commands())) names.push_back(command.name);
  const auto real = std::ranges::find_first_of(arguments, names);
  if (real != arguments.end() && looks_like_option(arguments.front())) {
    return fmt::format("an option with a value goes after the command: canny {} [OPTIONS]", *real);
  }
  if (name.find('/') != std::string::npos) return "to run a program: canny run -- " + shell_word(name);

  for (const auto& [other, own] : synonyms) {
    if (other == name) return fmt::format("did you mean 'canny {}'?", own);
  }
  const std::optional<std::string> guess =
      nearest(name, looks_like_option(name) ? Words{"--help", "--version"} : names);
  return guess ? fmt::format("did you mean 'canny {}'?", *guess) : "'canny --help' lists the commands";
}

// Of several letters such as `-qt`, the last. Null for any other word, and for `-tDIR`, which is whole.
const Option* option_in(const std::vector<Option>& options, const std::string& word) {
  const auto find = [&](const auto& predicate) {
    const auto found = std::ranges::find_if(options, predicate);
    return found == options.end() ? nullptr : &*found;
  };
  if (!looks_like_option(word)) return nullptr;
  if (word.starts_with("--")) {
    return find([&](const Option& option) { return "--" + option.name == word.substr(0, word.find('=')); });
  }
  const Option* last = nullptr;
  for (const char letter : word.substr(1)) {
    if (last != nullptr && !last->value.empty()) return nullptr;
    last = find([&](const Option& option) { return option.letters.find(letter) != std::string::npos; });
    if (last == nullptr) return nullptr;
  }
  return last;
}

}  // namespace

bool looks_like_option(const std::string& word) { return word.size() > 1 && word.front() == '-'; }

Error misuse(const Command& command, const std::string& message) {
  return {Failure::usage, message,
          fmt::format("usage: {}    more: canny {} --help", usage_of(command), command.name)};
}

Error unknown_command(const std::string& name, const Words& arguments) {
  return {Failure::usage, fmt::format("unknown command '{}'", escape(name)),
          advice_on_command(name, arguments)};
}

Error unknown_option(const Command& command, const std::string& word) {
  Words names;
  for (const Option& option : all_options(command)) names.push_back("--" + option.name);
  const std::string name = word.substr(0, word.find('='));
  const std::optional<std::string> guess = nearest(name, names);
  return misuse(command, fmt::format("unknown option '{}'{}", escape(name),
                                     guess ? fmt::format("; did you mean '{}'?", *guess) : ""));
}

void check_values(const Command& command, const Words& words) {
  const std::vector<Option> options = all_options(command);
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (command.operands.are_a_command && !looks_like_option(*word)) return;
    const Option* option = option_in(options, *word);
    if (option == nullptr) continue;
    const size_t equals = word->find('=');
    if (option->value.empty()) {
      if (equals == std::string::npos || word->substr(equals) == "=true") continue;
      throw misuse(command, fmt::format("--{} takes no value", option->name));
    }
    if (equals == word->size() - 1)
      throw misuse(command, fmt::format("the value of --{} is empty", option->name));
    if (equals == std::string::npos && (++word == words.end() || option_in(options, *word) != nullptr)) {
      throw misuse(command, fmt::format("--{} needs a value: {}", option->name, spelling_of(*option)));
    }
  }
}

}  // namespace canny
