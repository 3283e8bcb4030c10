// Defines how a subcommand is declared, and what a parsed command line looks like. The parser, the help, the
// man pages and the shell completions are all generated from these declarations.
#pragma once

#include <cstddef>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/report/output_format.hpp"
#include "cli/settings/settings.hpp"

namespace canny {

// Declares one option of a command. If variables and canny.toml should also be able to set it, declare a
// Setting in cli/settings/table.cpp instead.
struct CommandOption {
  std::string name;  // This is the long name, without dashes.
  // This describes the value, such as "DIR" or "fail|mine|theirs". It is empty for a flag.
  std::string value;
  std::string help;
  std::string short_names;                 // Each letter is a short form, such as "t" for -t.
  bool takes_several_directories = false;  // A repeated DIR option may name different directories.
  bool is_value_optional = false;  // The option is also a flag, so its value must follow an equals sign.

  [[nodiscard]] bool needs_value() const { return !value.empty() && !is_value_optional; }
};

struct OperandSpec {
  static constexpr size_t any = std::numeric_limits<size_t>::max();

  std::string usage;  // An example is "SOURCE... DEST".
  size_t min_count = 0;
  size_t max_count = 0;
  bool is_program_to_run = false;  // The operands are a command, so the first one ends canny's options.
};

struct CommandExample {
  std::string command;
  std::string effect;
};

// Holds a parsed command line, and the settings that apply to it.
struct Invocation {
  std::string command;
  std::vector<std::string> arguments;  // These are all arguments except the command's name.
  std::vector<std::string> operands;
  // This has the values of each option that was given, by its long name.
  std::map<std::string, std::vector<std::string>, std::less<>> options;
  Settings settings;

  [[nodiscard]] bool has(std::string_view option) const { return options.contains(option); }
  [[nodiscard]] OutputFormat format() const { return has("json") ? OutputFormat::json : OutputFormat::text; }
  // Returns the last value that was given for the option.
  [[nodiscard]] std::optional<std::string> value(std::string_view option) const;
  [[nodiscard]] std::vector<std::string> values(std::string_view option) const;
};

struct Command {
  std::string name;
  std::string summary;  // This is one line. It is empty for an internal command, which the help leaves out.
  std::vector<CommandExample> examples;
  std::string description;  // "\n" separates the paragraphs. They are wrapped when they are shown.
  OperandSpec operands;
  std::vector<CommandOption> options;
  std::vector<std::string> settings;  // The command accepts these settings as flags.
  bool reads_settings = true;
  bool needs_watchdog = false;  // main() starts the Watchdog before it runs the command.
  // Runs the command and returns the exit status. If it throws, main() reports the error.
  int (*run)(const Invocation&) = nullptr;
};

CommandOption json_option();
CommandOption dry_run_option();

// Adds the options of every command that begins a transaction: --hold, --json, --scratch, --workers and so
// on.
Command with_writing_options(Command command);

// Returns the command's own options, then its settings, and then the options that every command has.
std::vector<CommandOption> all_options(const Command& command);

}  // namespace canny
