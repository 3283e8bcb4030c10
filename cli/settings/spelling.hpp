// Forgives the ways in which people type a word, and guesses what a misspelt one means.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace canny {

// The number of slips of the finger between two words.
size_t distance(std::string_view from, std::string_view to);

// The candidate that the word may be a misspelling of.
std::optional<std::string> nearest(std::string_view word, const std::vector<std::string>& candidates);

// Lower case, with `-` for `_`, and no space around it.
std::string normal_spelling(std::string_view text);

}  // namespace canny
