// Converts file names, which can contain any bytes, to text that is safe to print, and back.
#pragma once

#include <string>
#include <string_view>

namespace canny {

// Returns text that is safe for a terminal, a log line or JSON, and from which unescape() can restore the
// bytes. Printable UTF-8 is unchanged. A backslash, a newline and a tab become \\, \n and \t. Every other
// byte becomes \xNN.
std::string escape(std::string_view bytes);

// Reverses escape().
std::string unescape(std::string_view text);

}  // namespace canny
