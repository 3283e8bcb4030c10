#include "job/slurm/script_arguments.hpp"

#include <algorithm>
#include <string_view>

#include "job/text/parse.hpp"

namespace canny {
namespace {

using Words = std::vector<std::string>;

// Slurm joins the arguments with spaces. An argument that has a space is recognised if the script passed it
// on.
Words split_arguments(std::string_view joined, const Words& passed_on) {
  Words arguments;
  while (!joined.empty()) {
    size_t size = std::min(joined.find(' '), joined.size());
    for (const std::string& word : passed_on) {
      if (joined == word || joined.starts_with(word + ' ')) size = std::max(size, word.size());
    }
    arguments.emplace_back(joined.substr(0, size));
    joined.remove_prefix(std::min(size + 1, joined.size()));
  }
  return arguments;
}

// Returns what follows the script in sbatch's command line, or nothing if several words could be the script.
std::optional<std::string> after_script(const std::string& line, const std::string& path) {
  const std::string name = path.substr(path.rfind('/') + 1) + ' ';
  const std::string padded = line + ' ';
  std::optional<std::string> rest;
  for (size_t at = padded.find(name, 1); at != std::string::npos; at = padded.find(name, at + 1)) {
    const bool is_in_option = padded[padded.rfind(' ', at - 1) + 1] == '-';
    if (is_in_option || (padded[at - 1] != ' ' && padded[at - 1] != '/')) continue;
    if (rest) return std::nullopt;
    rest = line.substr(std::min(at + name.size(), line.size()));
  }
  return rest;
}

}  // namespace

// Before Slurm 23.02, Command is the script with its arguments. Since then it is only the script, and since
// 25.11 SubmitLine has the whole command line of sbatch.
ScriptCall script_call_of(const SlurmJobInfo& info, const Words& running, unsigned release) {
  ScriptCall call{.path = info.field("Command")};
  const bool has_arguments_in_command = release < 2302;
  const auto script =
      std::ranges::find_if(running, [](const std::string& word) { return word.ends_with("/slurm_script"); });
  if (script != running.end()) {
    call.arguments.emplace(script + 1, running.end());
    std::string joined;
    for (const std::string& argument : *call.arguments) joined += ' ' + argument;
    if (has_arguments_in_command && call.path.ends_with(joined))
      call.path.resize(call.path.size() - joined.size());
  } else if (call.path.empty()) {
    call.arguments.emplace();
  } else if (has_arguments_in_command) {
    const Words words = split_arguments(call.path, running);
    call = {words.front(), Words(words.begin() + 1, words.end())};
  } else if (const std::optional<std::string> rest = after_script(info.field("SubmitLine"), call.path)) {
    call.arguments = split_arguments(*rest, running);
  }
  return call;
}

bool may_use_arguments(const std::string& script) {
  for (size_t at = script.find('$'); at != std::string::npos; at = script.find('$', at + 1)) {
    const size_t name = script.find_first_not_of("{!", at + 1);
    if (name != std::string::npos &&
        std::string_view("123456789@*#").find(script[name]) != std::string_view::npos)
      return true;
  }
  // `for name; do` loops over the arguments.
  for (const std::string& line : split(script, '\n')) {
    const Words words = split(line.substr(std::min(line.find_first_not_of(" \t"), line.size())), ' ');
    if (words.size() >= 2 && words[0] == "for" && !words[1].starts_with("((") &&
        (words.size() == 2 || words[2] != "in"))
      return true;
  }
  return std::ranges::any_of(Words{"getopts", "argv", "ARGV", "argparse"},
                             [&](const std::string& word) { return script.find(word) != std::string::npos; });
}

}  // namespace canny
