#include "cli/help/help.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "job/text/parse.hpp"
#include "job/text/print.hpp"

namespace canny {
namespace {

constexpr size_t help_column = 28;

std::string entry(const std::string& term, const std::string& meaning) {
  const std::string margin(help_column, ' ');
  if (term.size() + 4 > help_column) return fmt::format("  {}\n{}", term, wrap(margin, margin, meaning));
  return wrap(fmt::format("  {:{}}", term, help_column - 2), margin, meaning);
}

std::string list(const std::vector<CommandExample>& examples) {
  std::string text = "Examples:\n";
  for (const CommandExample& example : examples) {
    text += fmt::format("  {}\n{}", example.command, wrap("      ", "      ", example.effect));
  }
  return text;
}

}  // namespace

size_t output_width() {
  constexpr size_t min_width = 2 * help_column;
  return std::clamp(terminal_width(STDOUT_FILENO).value_or(page_width), min_width, page_width);
}

std::string wrap(const std::string& start, const std::string& margin, const std::string& text, size_t width) {
  std::string lines;
  std::string line = start;
  bool is_blank = true;
  for (const std::string& word : split(text, ' ')) {
    if (!is_blank && line.size() + 1 + word.size() > width) {
      lines += line + "\n";
      line = margin;
      is_blank = true;
    }
    if (!is_blank) line += ' ';
    line += word;
    is_blank = false;
  }
  return lines + line + "\n";
}

std::string overview(const std::vector<Command>& commands) {
  std::string text =
      wrap("", "", "canny makes a batch job a transaction: its output appears whole, or not at all.") + "\n";
  text += list({{"canny run -t out -- ./simulate", "Write at local speed; publish only if the job succeeds."},
                {"canny extract data.zip -C out", "Unpack onto slow shared storage."},
                {"canny status", "See what is running, held or dead, and what to type next."}});
  text += "\nCommands:\n";
  for (const Command& command : public_commands(commands)) {
    text += wrap(fmt::format("  {:12}", command.name), std::string(14, ' '), command.summary);
  }
  return text + "\n'canny COMMAND --help' describes a command.\n'canny --version' names the release.";
}

bool takes_id(const Command& command) {
  return command.operands.usage.starts_with("ID") || command.operands.usage.starts_with("[ID");
}

std::string description_of(const Command& command) {
  if (!takes_id(command)) return command.description;
  return command.description + "\nID is a transaction id, a unique prefix of one, or a Slurm job id.";
}

std::string usage_of(const Command& command) {
  const std::string& operands = command.operands.usage;
  return fmt::format("canny {} [OPTIONS]{}{}", command.name, operands.empty() ? "" : " ", operands);
}

std::string help_of(const Command& command) {
  std::string text = fmt::format("{}\nUsage: {}\n", list(command.examples), usage_of(command));
  for (const std::string& paragraph : split(description_of(command), '\n'))
    text += "\n" + wrap("", "", paragraph);
  text += "\nOptions:\n";
  for (const CommandOption& option : all_options(command)) text += entry(option_syntax(option), option.help);
  text.pop_back();
  return text;
}

std::string option_syntax(const CommandOption& option) {
  std::string text;
  for (const char letter : option.short_names) text += fmt::format("-{}, ", letter);
  if (option.is_value_optional) return fmt::format("{}--{}[={}]", text, option.name, option.value);
  return fmt::format("{}--{}{}{}", text, option.name, option.value.empty() ? "" : " ", option.value);
}

std::vector<Command> public_commands(std::vector<Command> commands) {
  std::erase_if(commands, [](const Command& command) { return command.summary.empty(); });
  return commands;
}

}  // namespace canny
