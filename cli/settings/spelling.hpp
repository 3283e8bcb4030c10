// Accepts the different ways in which people type a name, and guesses what a misspelt name means.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace canny {

// Returns how many edits turn one text into the other. An edit inserts, deletes or replaces one letter, or
// swaps two adjacent letters.
size_t edit_distance(std::string_view from, std::string_view to);

// Returns the candidate of which the word is most likely a misspelling, or nothing if none is close.
std::optional<std::string> closest_match(std::string_view word, const std::vector<std::string>& candidates);

// Converts the text to lower case, replaces `_` with `-`, and removes white space at both ends.
std::string normalize_spelling(std::string_view text);

}  // namespace canny
