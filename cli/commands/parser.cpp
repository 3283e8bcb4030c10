#include "cli/commands/parser.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "cli/commands/commands.hpp"
#include "cli/commands/misuse.hpp"
#include "cli/help/help.hpp"
#include "cli/report/words.hpp"
#include "cli/settings/sources.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/format/codec.hpp"

namespace canny {
namespace {

using Words = std::vector<std::string>;

Command command_named(const std::string& name, const Words& arguments) {
  for (Command& command : all_commands()) {
    if (command.name == name) return std::move(command);
  }
  throw unknown_command(name, arguments);
}

void declare(CLI::App& parser, const Option& option) {
  std::string names = "--" + option.name;
  for (const char letter : option.letters) names += fmt::format(",-{}", letter);
  CLI::Option* declared = option.value.empty() ? parser.add_flag(names)->disable_flag_override()
                                               : parser.add_option(names)->allow_extra_args(false);
  declared->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

// Returns the words that are not options. They bypass CLI11, which would read a file named `[a,b]` as a list.
Words parse_options(const Command& command, const Words& words, Invocation& invocation) {
  const std::vector<Option> options = all_options(command);
  CLI::App parser;
  parser.set_help_flag();
  parser.allow_extras()->prefix_command(command.operands.are_a_command);
  for (const Option& option : options) declare(parser, option);

  try {
    parser.parse(Words(words.rbegin(), words.rend()));
  } catch (const CLI::ParseError& error) {
    check_values(command, words);  // it has better words for most of these
    throw misuse(command, escape(error.what()));
  }
  for (const Option& option : options) {
    const Words& given = parser.get_option("--" + option.name)->results();
    if (!given.empty()) invocation.options[option.name] = given;
  }
  return parser.remaining();
}

void parse_arguments(const Command& command, Invocation& invocation) {
  const Words& arguments = invocation.arguments;
  auto rest = std::ranges::find(arguments, "--");
  const Words own(arguments.begin(), rest);
  // An error in the values comes second, so that it is printed as JSON if that is among the options.
  invocation.operands = parse_options(command, own, invocation);
  check_values(command, own);
  for (const std::string& word : invocation.operands) {
    if (looks_like_option(word)) throw unknown_option(command, word);
    if (command.operands.are_a_command) break;
  }
  const bool dashes_are_the_jobs = command.operands.are_a_command && !invocation.operands.empty();
  if (rest != arguments.end() && !dashes_are_the_jobs) ++rest;
  invocation.operands.insert(invocation.operands.end(), rest, arguments.end());
}

void check_operands(const Command& command, const Words& operands) {
  if (operands.size() < command.operands.least) {
    throw misuse(command, command.operands.are_a_command ? "missing the command to run" : "missing operand");
  }
  if (operands.size() > command.operands.most) {
    throw misuse(command, fmt::format("unexpected operand '{}'", escape(operands[command.operands.most])));
  }
}

Settings settings_for(const Command& command, const Invocation& invocation) {
  Flags flags;
  Words names = command.settings;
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

// Answers a command line that names no command.
void answer(const Words& arguments) {
  const auto has = [&](const char* word) { return std::ranges::find(arguments, word) != arguments.end(); };
  if (has("--version") || has("-V")) {
    print_line(fmt::format("canny {} (manifest version {})", CANNY_VERSION, format_version));
  } else if (has("--help") || has("-h") || has("help")) {
    print_line(overview(all_commands()));
  } else if (!arguments.empty()) {
    throw unknown_command(arguments.front(), arguments);
  } else {
    throw Error(Failure::usage, "missing command", "'canny --help' lists the commands");
  }
}

}  // namespace

std::optional<Command> parse_command_line(const Words& arguments, Invocation& invocation) {
  const auto name = std::ranges::find_if_not(arguments, looks_like_option);
  if (name == arguments.end() || (*name == "help" && arguments.back() == "help")) {
    answer(arguments);
    return std::nullopt;
  }
  const bool wants_help = *name == "help";
  Command command = command_named(wants_help ? *(name + 1) : *name, arguments);
  invocation.command = command.name;
  // Flags may come before the command's name: `canny -v run`.
  invocation.arguments.assign(arguments.begin(), name);
  invocation.arguments.insert(invocation.arguments.end(), name + 1, arguments.end());
  parse_arguments(command, invocation);
  if (wants_help || invocation.has("help")) {
    print_line(help_of(command));
    return std::nullopt;
  }
  check_operands(command, invocation.operands);
  if (command.summary.empty()) return command;  // a fault in the builder's settings must not fail the build
  set_log_level(invocation);                    // so that reading the settings can be followed
  invocation.settings = settings_for(command, invocation);
  set_log_level(invocation);
  return command;
}

}  // namespace canny
