// The encodings and small text operations that HTTP and the settings of the AWS tools need.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace canny::s3 {

enum class Slashes { keep, encode };

// Encodes each byte except for letters, digits and `-._~`, as a signature requires.
std::string percent_encode(std::string_view bytes, Slashes slashes);
// Decodes a key of a listing, in which a plus sign stands for a space.
std::string percent_decode(std::string_view text);

// Changes only ASCII letters.
std::string lower_case(std::string_view text);
// Removes white space from both ends.
std::string_view trimmed(std::string_view text);
bool has_control_character(std::string_view text);
// Splits at white space, with the quotes and backslashes of a POSIX shell, but expands nothing. Returns
// nothing if a quote is not closed.
std::optional<std::vector<std::string>> split_words(std::string_view text);
// Returns nothing unless the whole text is a decimal number.
std::optional<uint64_t> decimal_number(std::string_view text);

}  // namespace canny::s3
