// Reads the files ~/.aws/config and ~/.aws/credentials. The usual INI parsers do not fit: these files have
// nested settings, and lines of thousands of bytes.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace canny::s3 {

// The names are in lower case. A setting that is indented below `s3 =` has the name `s3.NAME`. A value that
// continues on an indented line contains a newline.
using IniSection = std::map<std::string, std::string, std::less<>>;
// A section's name is normalised to single spaces and no quotes, as in `profile NAME`.
using IniFile = std::map<std::string, IniSection, std::less<>>;

// These throw a usage Error that names the line, but never quotes it. A missing file counts as empty.
IniFile parse_ini(std::string_view text, std::string_view path);
IniFile read_ini(const std::string& path);

}  // namespace canny::s3
