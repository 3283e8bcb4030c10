#include "job/policy/glob_spelling.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "job/text/parse.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

constexpr size_t max_alternatives = 1024;
constexpr size_t max_glob_size = 4 * kib;
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> quotes{
    {{"'", "'"}, {"\"", "\""}, {"\u2018", "\u2019"}, {"\u201c", "\u201d"}}};

std::string trim_space(std::string text) {
  constexpr std::string_view space = " \t\r\n";
  text.erase(0, text.find_first_not_of(space));
  const size_t end = text.find_last_not_of(space) + 1;
  text.resize(end > 0 && end < text.size() && text[end - 1] == '\\' ? end + 1 : end);
  return text;
}

std::string trim_space_and_quotes(std::string glob) {
  glob = trim_space(std::move(glob));
  for (const auto& [opening, closing] : quotes) {
    if (glob.size() <= opening.size() + closing.size() || !glob.starts_with(opening) ||
        !glob.ends_with(closing))
      continue;
    const std::string inner = glob.substr(opening.size(), glob.size() - opening.size() - closing.size());
    if (inner.find(closing) == std::string::npos) return trim_space(inner);
  }
  return glob;
}

// Returns the positions of the opening brace, the commas and the closing brace of the first group that ends.
// Returns an empty list if there is no group.
std::vector<size_t> find_group(const std::string& glob) {
  std::vector<std::vector<size_t>> open;
  for (size_t at = 0; at < glob.size(); ++at) {
    if (glob[at] == '\\') {
      ++at;
    } else if (glob[at] == '{') {
      open.push_back({at});
    } else if (!open.empty() && (glob[at] == ',' || glob[at] == '}')) {
      open.back().push_back(at);
      if (glob[at] == ',') continue;
      if (open.back().size() > 2) return open.back();
      open.pop_back();
    }
  }
  return {};
}

// An example is `*.log,*.err`. A name such as `My Results/` is not.
bool looks_like_list(const std::string& glob) {
  return std::ranges::any_of(std::string_view(", ;"), [&](char separator) {
    return std::ranges::count_if(split(glob, separator), [](const std::string& part) {
             return part.find_first_of("*.") != std::string::npos || part.ends_with('/');
           }) > 1;
  });
}

bool has_stray_quote(const std::string& glob) {
  return std::ranges::any_of(
      quotes, [&](const auto& pair) { return glob.starts_with(pair.first) || glob.ends_with(pair.second); });
}

bool is_present(const Path& path) { return ::access(path.c_str(), F_OK) == 0; }

// Returns advice if the glob was written relative to some other directory than the target.
std::string path_hint(const std::string& glob, const Path& target) {
  const std::vector<std::string> names = split(glob.starts_with("./") ? glob.substr(2) : glob, '/');
  if (names.size() < 2 || glob.starts_with(target.native() + '/') || is_present(target / names.front()))
    return "";
  if (glob.starts_with('/') && is_present(Path("/") / names[0] / names[1]))
    return "it names a path outside the target, and globs apply only inside the target";
  if (names.front() != target.filename()) return "";
  return fmt::format("globs are relative to the target, so leave out '{}'", escape(names.front()));
}

}  // namespace

std::string trim_glob(const std::string& glob) {
  const std::string trimmed = trim_space_and_quotes(glob);
  return trimmed.find_first_not_of("*/") == std::string::npos ? glob : trimmed;
}

std::vector<std::string> expand_braces(const std::string& glob) {
  if (glob.size() > max_glob_size) throw Error(ErrorKind::usage, "a glob is longer than 4,096 bytes");
  std::vector<std::string> done;
  for (std::vector<std::string> left{glob}; !left.empty();) {
    const std::string text = std::move(left.back());
    left.pop_back();
    const std::vector<size_t> group = find_group(text);
    if (group.empty()) done.push_back(text);
    for (size_t i = 1; i < group.size(); ++i) {
      const std::string choice = text.substr(group[i - 1] + 1, group[i] - group[i - 1] - 1);
      left.push_back(text.substr(0, group.front()) + choice + text.substr(group.back() + 1));
    }
    if (done.size() + left.size() > max_alternatives) {
      throw Error(ErrorKind::usage,
                  fmt::format("the glob '{}' has more than 1,024 alternatives", escape(glob)),
                  "use * or [...] instead of some of the braces");
    }
  }
  return done;
}

std::string glob_hint(const std::string& glob, const Path& target) {
  if (glob.find('}', glob.find(", ", glob.find('{'))) != std::string::npos)
    return "a space inside braces is part of the name to match";
  for (const std::string& alternative : expand_braces(glob)) {
    if (looks_like_list(alternative))
      return "it is one glob; for several, repeat the option or write '{a,b}'";
    if (has_stray_quote(alternative)) return "its quote is part of the name to match";
    if (alternative.find('}', alternative.find("..", alternative.find('{'))) != std::string::npos)
      return "braces hold a list such as {1,2,3}, and not a range";
    if (std::string hint = path_hint(alternative, target); !hint.empty()) return hint;
  }
  return "";
}

}  // namespace canny
