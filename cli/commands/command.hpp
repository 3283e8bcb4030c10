// How a subcommand is declared. The parser, the help, the man pages and the completions all read this.
#pragma once

#include <cstddef>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/report/words.hpp"
#include "cli/settings/settings.hpp"

namespace canny {

// An option that only the command line can give. For those that variables and files can, see settings.hpp.
struct Option {
  std::string name;   // without dashes
  std::string value;  // such as "DIR" or "fail|mine|theirs"; empty for a flag
  std::string help;
  std::string letters;  // its short forms
};

struct Operands {
  static constexpr size_t any = std::numeric_limits<size_t>::max();

  std::string usage;  // such as "SOURCE... DEST"
  size_t least = 0;
  size_t most = 0;
  bool are_a_command = false;  // the first one ends canny's options
};

struct Example {
  std::string command;
  std::string effect;
};

// A parsed command line.
struct Invocation {
  std::string command;
  std::vector<std::string> arguments;  // all that followed the command's name
  std::vector<std::string> operands;
  std::map<std::string, std::vector<std::string>, std::less<>> options;  // those given, by long name
  Settings settings;

  [[nodiscard]] bool has(std::string_view option) const { return options.contains(option); }
  [[nodiscard]] Format format() const { return has("json") ? Format::json : Format::text; }
  // The last one given.
  [[nodiscard]] std::optional<std::string> value(std::string_view option) const;
  [[nodiscard]] std::vector<std::string> values(std::string_view option) const;
};

struct Command {
  std::string name;
  std::string summary;  // one line; empty for a command that only canny's own programs call
  std::vector<Example> examples;
  std::string description;  // paragraphs, separated by "\n"; they are wrapped when shown
  Operands operands;
  std::vector<Option> options;
  std::vector<std::string> settings;  // names of the settings that it takes as flags
  bool is_watched = false;            // it runs under the Watchdog from its start
                                      // Returns the exit status. main() reports what it throws.
  int (*run)(const Invocation&) = nullptr;
};

Option json_option();
Option dry_run_option();

// Adds what every command that begins a transaction takes: --hold, --json, --scratch, --workers and so on.
Command with_writing_options(Command command);

// Its own options, then its settings, then those of every command.
std::vector<Option> all_options(const Command& command);

}  // namespace canny
