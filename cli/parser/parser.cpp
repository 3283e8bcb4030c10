#include "cli/parser/parser.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "cli/arguments/stray_words.hpp"
#include "cli/commands/commands.hpp"
#include "cli/help/help.hpp"
#include "cli/parser/usage_errors.hpp"
#include "cli/report/system_log.hpp"
#include "cli/settings/settings.hpp"
#include "cli/settings/sources.hpp"
#include "job/process/account.hpp"
#include "job/text/print.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"
#include "txn/format/codec.hpp"

namespace canny {
namespace {

using Arguments = std::vector<std::string>;

Command command_named(const std::string& name, const Arguments& arguments) {
  for (Command& command : all_commands()) {
    if (command.name == name) return std::move(command);
  }
  throw unknown_command(name, arguments);
}

void declare(CLI::App& parser, const CommandOption& option) {
  std::string names = "--" + option.name;
  for (const char letter : option.short_names) names += fmt::format(",-{}", letter);
  CLI::Option* declared = !option.needs_value()
                              ? parser.add_flag(names)->disable_flag_override(option.value.empty())
                              : parser.add_option(names)->allow_extra_args(false);
  declared->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

// Returns the tokens that are not options. They must bypass CLI11, which would read a file named `[a,b]` as a
// list.
Arguments parse_options(const Command& command, const Arguments& tokens, Invocation& invocation) {
  const std::vector<CommandOption> options = all_options(command);
  CLI::App parser;
  parser.set_help_flag();
  parser.allow_extras()->prefix_command(command.operands.is_program_to_run);
  for (const CommandOption& option : options) declare(parser, option);

  try {
    parser.parse(Arguments(tokens.rbegin(), tokens.rend()));
  } catch (const CLI::ParseError& error) {
    check_values(command, tokens);  // This gives a clearer message for most of these errors.
    throw usage_error(command, escape(error.what()));
  }
  for (const CommandOption& option : options) {
    const Arguments& given = parser.get_option("--" + option.name)->results();
    if (!given.empty()) invocation.options[option.name] = given;
  }
  return parser.remaining();
}

void parse_arguments(const Command& command, Invocation& invocation) {
  const Arguments& arguments = invocation.arguments;
  auto rest = std::ranges::find(arguments, "--");
  const Arguments own(arguments.begin(), rest);
  // Parse the options before checking their values. If --json is among them, the error is then printed as
  // JSON.
  invocation.operands = parse_options(command, own, invocation);
  check_values(command, own);
  for (const std::string& token : invocation.operands) {
    if (looks_like_option(token)) throw unknown_option(command, token);
    if (command.operands.is_program_to_run) break;
  }
  const bool separator_belongs_to_job = command.operands.is_program_to_run && !invocation.operands.empty();
  if (rest != arguments.end() && !separator_belongs_to_job) ++rest;
  invocation.operands.insert(invocation.operands.end(), rest, arguments.end());
}

// A shell does not expand the `~` in `--target=~/out`. Only a job takes several directories. Elsewhere only
// the last value would count, and the command would silently leave the others alone.
void check_directories(const Command& command, Invocation& invocation) {
  for (const CommandOption& option : command.options) {
    if (option.value != "DIR" || !invocation.has(option.name)) continue;
    Arguments& values = invocation.options[option.name];
    for (std::string& value : values) value = expand_tilde(value);
    if (option.takes_several_directories) continue;
    for (const std::string& value : values) {
      if (value == values.back() || resolve_target(value) == resolve_target(values.back())) continue;
      throw Error(ErrorKind::usage,
                  fmt::format("--{} names two directories, '{}' and '{}'", option.name, escape(value),
                              escape(values.back())),
                  "run the command once for each directory");
    }
  }
}

void check_operands(const Command& command, const Arguments& operands) {
  if (operands.size() < command.operands.min_count) {
    throw usage_error(command,
                      command.operands.is_program_to_run ? "missing the command to run" : "missing operand");
  }
  if (operands.size() > command.operands.max_count) {
    throw usage_error(command,
                      fmt::format("unexpected operand '{}'", escape(operands[command.operands.max_count])));
  }
}

Settings settings_for(const Command& command, const Invocation& invocation) {
  FlagValues flags;
  Arguments names = command.settings;
  names.emplace_back("quiet");
  for (const std::string& name : names) {
    if (invocation.has(name)) flags[name] = invocation.values(name);
  }
  return load_settings(flags);
}

void set_log_level(const Invocation& invocation) {
  const size_t verbosity = invocation.values("verbose").size();
  if (verbosity > 0) {
    log::set_level(verbosity > 1 ? log::Level::trace : log::Level::debug);
  } else if (invocation.settings.quiet) {
    log::set_level(log::Level::warning);
  }
}

// Handles a command line that names no command.
void print_help_or_version(const Arguments& arguments) {
  const auto has = [&](const char* token) { return std::ranges::find(arguments, token) != arguments.end(); };
  if (has("--version") || has("-V")) {
    print_line(fmt::format("canny {} (manifest version {})", CANNY_VERSION, format_version));
  } else if (has("--help") || has("-h") || has("help")) {
    print_line(overview(all_commands()));
  } else if (!arguments.empty()) {
    throw unknown_command(arguments.front(), arguments);
  } else {
    throw Error(ErrorKind::usage, "missing command", "'canny --help' lists the commands");
  }
}

}  // namespace

std::optional<Command> parse_command_line(const Arguments& arguments, Invocation& invocation) {
  const auto name = std::ranges::find_if_not(arguments, looks_like_option);
  if (name == arguments.end() || (*name == "help" && arguments.back() == "help")) {
    print_help_or_version(arguments);
    return std::nullopt;
  }
  const bool wants_help = *name == "help";
  Command command = command_named(wants_help ? *(name + 1) : *name, arguments);
  invocation.command = command.name;
  // Flags may come before the command's name, as in `canny -v run`.
  invocation.arguments.assign(arguments.begin(), name);
  invocation.arguments.insert(invocation.arguments.end(), name + 1, arguments.end());
  parse_arguments(command, invocation);
  if (wants_help || invocation.has("help")) {
    print_line(help_of(command));
    return std::nullopt;
  }
  check_operands(command, invocation.operands);
  if (command.operands.is_program_to_run) {
    const std::span all(invocation.arguments);
    refuse_stray_words(all.first(all.size() - invocation.operands.size()), invocation.operands, "--");
  }
  check_directories(command, invocation);
  if (!command.reads_settings) return command;
  set_log_level(invocation);  // With -v, the reading of the settings is logged too.
  invocation.settings = settings_for(command, invocation);
  if (invocation.settings.syslog) enable_system_log();
  set_log_level(invocation);
  return command;
}

}  // namespace canny
