// Reads the #SBATCH lines of a batch script. Slurm does not show a plugin the options that it has parsed.
#pragma once

#include <istream>
#include <string>
#include <utility>
#include <vector>

namespace canny::protocol {

// Appends the words of one line. As in sbatch, quotes and backslashes protect spaces, and # starts a comment.
inline void split_directive(const std::string& line, std::vector<std::string>& words) {
  std::string word;
  char quote = 0;
  for (size_t at = 0; at < line.size() && (quote != 0 || line[at] != '#'); ++at) {
    const char letter = line[at];
    if (letter == '\\' && at + 1 < line.size()) {
      word += line[++at];
    } else if (quote == 0 && (letter == '"' || letter == '\'')) {
      quote = letter;
    } else if (quote != 0 && letter == quote) {
      quote = 0;
    } else if (quote != 0 || (letter != ' ' && letter != '\t')) {
      word += letter;
    } else if (!word.empty()) {
      words.push_back(std::exchange(word, {}));
    }
  }
  if (!word.empty()) words.push_back(word);
}

// Returns the words of all #SBATCH lines before the script's first command.
inline std::vector<std::string> read_directives(std::istream& script) {
  const std::string prefix = "#SBATCH";
  std::vector<std::string> words;
  for (std::string line; std::getline(script, line);) {
    const size_t start = line.find_first_not_of(" \t\r");
    if (start != std::string::npos && line[start] != '#') break;
    if (line.starts_with(prefix)) split_directive(line.substr(prefix.size()), words);
  }
  return words;
}

}  // namespace canny::protocol
