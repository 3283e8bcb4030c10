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

// Quotes one argument so that bash reads back exactly these bytes. The result has no control characters, so
// it is safe to print.
std::string shell_quote(std::string_view bytes);

}  // namespace canny
