#include "cli/settings/spelling.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>

namespace canny {

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  for (size_t i = 1; i <= from.size(); ++i) {
    const std::vector<size_t> two_above = above;
    above = row;
    row[0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
      const bool swapped = i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1];
      if (swapped) row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

std::optional<std::string> closest_match(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string spelling = normalize_spelling(word);
  std::optional<std::string> best;
  size_t fewest_edits = std::max<size_t>(spelling.size() / 3, 1) + 1;
  for (const std::string& candidate : candidates) {
    const std::string other = normalize_spelling(candidate);
    const bool overlaps = spelling.size() > 3 && (other.starts_with(spelling) || spelling.starts_with(other));
    const size_t edits =
        std::min(edit_distance(spelling, other), overlaps ? spelling.size() / 3 : fewest_edits);
    if (edits >= fewest_edits) continue;
    fewest_edits = edits;
    best = candidate;
  }
  return best;
}

std::string normalize_spelling(std::string_view text) {
  std::string spelling(text);
  // A value that was pasted from a web page may contain no-break spaces, which look like ordinary spaces.
  for (const std::string_view pasted : {"\u00a0", "\u202f"}) {
    for (size_t at = spelling.find(pasted); at != std::string::npos; at = spelling.find(pasted, at)) {
      spelling.replace(at, pasted.size(), 1, ' ');
    }
  }
  constexpr std::string_view space = " \t\r\n";
  spelling.erase(0, spelling.find_first_not_of(space));
  spelling.erase(spelling.find_last_not_of(space) + 1);
  for (char& letter : spelling) {
    letter = letter == '_' ? '-' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return spelling;
}

}  // namespace canny
