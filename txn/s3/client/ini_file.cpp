#include "txn/s3/client/ini_file.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/s3/client/text.hpp"

namespace canny::s3 {
namespace {

std::string normalised_section_name(std::string_view header) {
  const std::optional<std::vector<std::string>> words = split_words(header);
  if (!words) return std::string(header);
  std::string name;
  for (const std::string& word : *words) name += (name.empty() ? "" : " ") + word;
  return name;
}

// A comment after a value begins with white space, so that a secret may contain `#` and `;`.
std::string_view without_comment(std::string_view value) {
  for (const std::string_view start : {" #", " ;", "\t#", "\t;"}) value = value.substr(0, value.find(start));
  return trimmed(value);
}

class IniParser {
 public:
  // Returns false if the line is malformed.
  bool add_line(std::string_view line);
  IniFile take_file() { return std::move(file_); }

 private:
  IniFile file_;
  IniSection* section_ = nullptr;
  // These describe the section's last setting that was not indented below another.
  std::string parent_;
  size_t parent_indent_ = 0;
};

bool IniParser::add_line(std::string_view line) {
  const size_t indent = line.find_first_not_of(" \t");
  line = trimmed(line);
  if (line.empty() || line.starts_with('#') || line.starts_with(';')) return true;
  if (line.starts_with('[')) {
    const size_t end = line.find(']');
    if (end == std::string_view::npos) return false;
    section_ = &file_[normalised_section_name(line.substr(1, end - 1))];
    parent_.clear();
    return true;
  }
  if (section_ == nullptr) return false;

  const bool is_indented = !parent_.empty() && indent > parent_indent_;
  if (is_indented && !(*section_)[parent_].empty()) {
    (*section_)[parent_].append("\n").append(line);
    return true;
  }
  const size_t separator = line.find_first_of("=:");
  if (separator == std::string_view::npos || separator == 0) return false;
  const std::string name = lower_case(trimmed(line.substr(0, separator)));
  const std::string_view value = line.substr(separator + 1);
  // The AWS CLI passes all of a command's words on.
  (*section_)[is_indented ? parent_ + '.' + name : name] =
      name == "credential_process" ? trimmed(value) : without_comment(value);
  if (!is_indented) {
    parent_ = name;
    parent_indent_ = indent;
  }
  return true;
}

}  // namespace

IniFile parse_ini(std::string_view text, std::string_view path) {
  if (text.find('\0') != std::string_view::npos)
    throw Error(ErrorKind::usage, fmt::format("{} is not UTF-8 text", escape(path)),
                "save it as UTF-8, not as UTF-16");
  constexpr std::string_view byte_order_mark = "\uFEFF";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());

  IniParser parser;
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    if (!parser.add_line(line)) {
      throw Error(ErrorKind::usage, fmt::format("cannot understand line {} of {}", number, escape(path)),
                  "the file must have sections such as [default], with lines of NAME = VALUE below them");
    }
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
  }
  return parser.take_file();
}

IniFile read_ini(const std::string& path) {
  struct stat status {};
  const bool has_status = ::stat(path.c_str(), &status) == 0;
  // EACCES usually means that $HOME is another user's.
  if (has_status ? !S_ISREG(status.st_mode) : errno == ENOENT || errno == ENOTDIR || errno == EACCES)
    return {};

  // Going on without a file that exists could send the output to another endpoint.
  std::string text(static_cast<size_t>(status.st_size), '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(text.data(), status.st_size))
    throw Error(ErrorKind::usage, fmt::format("cannot read {}: {}", escape(path), describe_errno(errno)));
  return parse_ini(text, path);
}

}  // namespace canny::s3
