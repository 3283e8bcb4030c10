#include "cli/commands/parser.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "cli/commands/commands.hpp"
#include "cli/help/help.hpp"
#include "cli/report/words.hpp"
#include "cli/settings/sources.hpp"
#include "cli/settings/spelling.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/manifest/state.hpp"

namespace canny {
namespace {

using Words = std::vector<std::string>;

bool looks_like_option(const std::string& word) { return word.size() > 1 && word.front() == '-'; }

Error misuse(const Command& command, const std::string& message) {
  return {Failure::usage, message,
          fmt::format("usage: {}    more: canny {} --help", usage_of(command), command.name)};
}

Command command_named(const std::string& name) {
  Words names;
  for (Command& command : all_commands()) {
    if (command.name == name) return std::move(command);
    if (!command.summary.empty()) names.push_back(command.name);
  }
  const std::optional<std::string> guess = nearest(name, names);
  throw Error(Failure::usage, fmt::format("unknown command '{}'", escape(name)),
              guess ? fmt::format("did you mean 'canny {}'?", *guess) : "'canny --help' lists the commands");
}

Error unknown_option(const Command& command, const std::string& word) {
  Words names;
  for (const Option& option : all_options(command)) names.push_back("--" + option.name);
  const std::string name = word.substr(0, word.find('='));
  const std::optional<std::string> guess = nearest(name, names);
  return misuse(command, fmt::format("unknown option '{}'{}", escape(name),
                                     guess ? fmt::format("; did you mean '{}'?", *guess) : ""));
}

void declare(CLI::App& parser, const Option& option) {
  std::string names = "--" + option.name;
  for (const char letter : option.letters) names += fmt::format(",-{}", letter);
  CLI::Option* declared = option.value.empty() ? parser.add_flag(names)->disable_flag_override()
                                               : parser.add_option(names)->allow_extra_args(false);
  declared->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

// Returns the words that are not options. They bypass CLI11, which would read a file named `[a,b]` as a list.
Words parse_options(const Command& command, Words words, Invocation& invocation) {
  const std::vector<Option> options = all_options(command);
  CLI::App parser;
  parser.set_help_flag();
  parser.allow_extras()->prefix_command(command.operands.are_a_command);
  for (const Option& option : options) declare(parser, option);

  std::ranges::reverse(words);
  try {
    parser.parse(words);
  } catch (const CLI::ParseError& error) {
    throw misuse(command, escape(error.what()));
  }
  for (const Option& option : options) {
    const Words& given = parser.get_option("--" + option.name)->results();
    if (!given.empty()) invocation.options[option.name] = given;
  }
  return parser.remaining();
}

// CLI11 would take the next word as the value of `--target=`, as an unset shell variable leaves it.
void refuse_empty_values(const Command& command, const Words& words) {
  for (const Option& option : all_options(command)) {
    if (std::ranges::find(words, fmt::format("--{}=", option.name)) == words.end()) continue;
    throw misuse(command, fmt::format("the value of --{} is empty", option.name));
  }
}

void parse_arguments(const Command& command, Invocation& invocation) {
  const Words& arguments = invocation.arguments;
  auto rest = std::ranges::find(arguments, "--");
  invocation.operands = parse_options(command, {arguments.begin(), rest}, invocation);
  const auto jobs_words = command.operands.are_a_command ? std::ssize(invocation.operands) : 0;
  refuse_empty_values(command, {arguments.begin(), rest - jobs_words});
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
    print_line(fmt::format("canny {} (manifest version {})", CANNY_VERSION, manifest_version));
  } else if (has("--help") || has("-h") || has("help")) {
    print_line(overview(all_commands()));
  } else {
    throw Error(Failure::usage, "missing command", "'canny --help' lists the commands");
  }
}

}  // namespace

std::optional<Command> parse_command_line(const Words& arguments, Invocation& invocation) {
  const auto name = std::ranges::find_if_not(arguments, looks_like_option);
  if (name == arguments.end() || (*name == "help" && name + 1 == arguments.end())) {
    answer(arguments);
    return std::nullopt;
  }
  const bool wants_help = *name == "help";
  Command command = command_named(wants_help ? *(name + 1) : *name);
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
