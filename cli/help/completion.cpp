#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/arguments/command.hpp"
#include "cli/help/help.hpp"
#include "cli/help/manuals.hpp"
#include "cli/settings/spelling.hpp"
#include "job/text/parse.hpp"

namespace canny {
namespace {

// The ids come from the file names in the index, because a completion must not wait for a slow target.
constexpr const char* list_ids =
    R"(command ls "${XDG_STATE_HOME:-$HOME/.local/state}/canny/index" 2>/dev/null | cut -d- -f2)";

constexpr const char* bash_template = R"sh(# Completion of canny's commands, for bash.
_canny() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD-1]}} options='' operands=''
  # Bash makes three words of --option=value.
  [[ $before == = ]] && before=${{COMP_WORDS[COMP_CWORD-2]}}
  [[ $word == = ]] && word=
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    mapfile -t COMPREPLY < <(compgen -W '{} --help --version' -- "$word")
    return
  fi
  case ${{COMP_WORDS[1]}} in
{}  esac
  if [[ $word == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$options" -- "$word")
  elif [[ $operands == ids ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$({})" -- "$word")
  fi
}}
complete -o default -F _canny canny
)sh";

constexpr const char* zsh_template = R"sh(#compdef canny
_canny_ids() {{ compadd -- ${{(f)"$({})"}} }}
if ((CURRENT == 2)); then
  local -a subcommands=({}
  )
  _describe command subcommands
  return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)sh";

std::vector<std::string> flags_of(const CommandOption& option) {
  std::vector<std::string> spellings{"--" + option.name};
  for (const char letter : option.short_names) spellings.push_back(fmt::format("-{}", letter));
  return spellings;
}

// Returns the literal choices of an option's value. For "N|auto", that is "auto".
std::string choices_of(const CommandOption& option) {
  std::vector<std::string> choices = split(option.value, '|');
  std::erase_if(choices, [](const std::string& choice) { return choice != normalize_spelling(choice); });
  return fmt::format("{}", fmt::join(choices, " "));
}

std::string bash_case(const Command& command) {
  std::string names;
  std::string values;
  for (const CommandOption& option : all_options(command)) {
    names += " --" + option.name;
    if (!option.needs_value()) continue;
    const std::string choices = choices_of(option);
    const std::string offer =
        choices.empty() ? ""
                        : fmt::format(R"(mapfile -t COMPREPLY < <(compgen -W '{}' -- "$word"); )", choices);
    values += fmt::format("        {}) {}return ;;\n", fmt::join(flags_of(option), "|"), offer);
  }
  return fmt::format("    {})\n      options='{}' operands={}\n      case $before in\n{}      esac ;;\n",
                     command.name, names.substr(1), takes_id(command) ? "ids" : "files", values);
}

std::string zsh_escape(const std::string& text) {
  std::string result;
  for (const char letter : text) {
    if (letter == '[' || letter == ']' || letter == ':') result += '\\';
    result += letter;
  }
  return result;
}

std::string zsh_quote(const std::string& text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "'";
}

std::string zsh_specification(const CommandOption& option, const std::string& spelling) {
  if (option.value.empty()) return fmt::format("*{}[{}]", spelling, zsh_escape(option.help));
  if (option.is_value_optional)
    return fmt::format("*{}=-[{}]::{}:_files", spelling, zsh_escape(option.help), option.name);
  const std::string choices = choices_of(option);
  const std::string other = option.value == "DIR" ? "_files -/" : " ";
  return fmt::format("*{}{}[{}]:{}:{}", spelling, spelling.starts_with("--") ? "=" : "+",
                     zsh_escape(option.help), option.name, choices.empty() ? other : "(" + choices + ")");
}

std::string zsh_case(const Command& command) {
  std::string text = fmt::format("  {}) _arguments -s -S", command.name);
  for (const CommandOption& option : all_options(command)) {
    for (const std::string& spelling : flags_of(option))
      text += " \\\n    " + zsh_quote(zsh_specification(option, spelling));
  }
  if (takes_id(command)) text += " '1:transaction:_canny_ids'";
  return text + (command.operands.is_program_to_run ? " '*::command:_normal' ;;\n" : " '*:file:_files' ;;\n");
}

}  // namespace

std::string bash_completion(const std::vector<Command>& commands) {
  std::vector<std::string> names;
  std::string cases;
  for (const Command& command : commands) {
    names.push_back(command.name);
    cases += bash_case(command);
  }
  return fmt::format(bash_template, fmt::join(names, " "), cases, list_ids);
}

std::string zsh_completion(const std::vector<Command>& commands) {
  std::string names;
  std::string cases;
  for (const Command& command : commands) {
    names += "\n    " + zsh_quote(command.name + ":" + command.summary);
    cases += zsh_case(command);
  }
  return fmt::format(zsh_template, list_ids, names, cases);
}

}  // namespace canny
