#pragma once

#include <string>
#include <string_view>

namespace canny {

// Makes any bytes safe for a terminal, a log line or JSON, and loses none of them. Printable UTF-8 stays;
// a backslash, newline and tab become \\, \n and \t; every other byte becomes \xNN.
std::string escape(std::string_view bytes);
std::string unescape(std::string_view text);

}  // namespace canny
