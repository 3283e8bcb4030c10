#include "job/slurm/submit_options.hpp"

#include <algorithm>
#include <sstream>

#include "job/process/environment.hpp"
#include "job/process/variables.hpp"
#include "job/protocol/sbatch_directives.hpp"
#include "job/text/parse.hpp"

namespace canny {
namespace {

// Slurm accepts a unique prefix of a name. `--mem` is an option of its own, and no prefix of `--mem-per-cpu`.
bool names_option(std::string_view flag, std::string_view name) {
  if (!flag.starts_with("--")) return false;
  flag.remove_prefix(2);
  return flag == name || (flag.size() >= 3 && flag != "mem" && name.starts_with(flag));
}

}  // namespace

SubmitOptions::SubmitOptions(const std::vector<std::string>& arguments, const std::string& script) {
  std::istringstream lines(script);
  words_ = protocol::read_directives(lines);
  words_.insert(words_.end(), arguments.begin(), arguments.end());
}

std::optional<std::string> SubmitOptions::value(std::string_view name, char letter) const {
  std::optional<std::string> found;
  for (size_t i = 0; i < words_.size(); ++i) {
    const std::string& word = words_[i];
    const bool is_short = letter != 0 && word.starts_with(std::string{'-', letter});
    if (!is_short && !names_option(word.substr(0, word.find('=')), name)) continue;
    if (is_short && word.size() > 2) {
      found = word.substr(2);
    } else if (const size_t equals = word.find('='); equals != std::string::npos) {
      found = word.substr(equals + 1);
    } else if (++i < words_.size()) {
      found = words_[i];
    }
  }
  return found;
}

bool SubmitOptions::has_word(std::string_view word) const { return std::ranges::count(words_, word) > 0; }

std::optional<std::string> SubmitOptions::variable(const std::string& name) const {
  std::optional<std::string> found = path_variable(name);
  const std::string exported = value("export").value_or(environment_value("SBATCH_EXPORT").value_or(""));
  for (const std::string& item : split(exported, ',')) {
    if (item.starts_with(name + '=')) found = item.substr(name.size() + 1);
  }
  return found == "" ? std::nullopt : found;
}

}  // namespace canny
