#include "job/policy/path_patterns.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>

#include "job/text/parse.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

constexpr std::string_view any_depth = "**";

bool strip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Element N of the result says whether the components of the pattern match the first N names of the path.
std::vector<bool> matching_depths(const std::vector<std::string>& components,
                                  const std::vector<std::string>& names) {
  std::vector<bool> reached(names.size() + 1);
  reached[0] = true;
  for (const std::string& component : components) {
    if (component == any_depth) {
      std::fill(std::find(reached.begin(), reached.end(), true), reached.end(), true);
      continue;
    }
    for (size_t depth = names.size(); depth > 0; --depth) {
      reached[depth] = reached[depth - 1] && ::fnmatch(component.c_str(), names[depth - 1].c_str(), 0) == 0;
    }
    reached[0] = false;
  }
  return reached;
}

}  // namespace

PathPatterns::PathPatterns(const std::vector<std::string>& patterns, const Path& target) {
  for (const std::string& pattern : patterns) rules_.push_back(parse(pattern, target));
}

PathPatterns::Rule PathPatterns::parse(std::string_view pattern, const Path& target) {
  std::string_view rest = pattern;
  Rule rule;
  rule.negated = strip(rest, "!");
  rule.directories_only = rest.ends_with('/');
  const bool anchored = strip(rest, target.native() + "/") || strip(rest, "./") || strip(rest, "/");
  rule.components = split(rest, '/');

  const auto is_dot_name = [](const std::string& component) { return component == "." || component == ".."; };
  if (rule.components.empty() || std::ranges::any_of(rule.components, is_dot_name)) {
    throw Error(
        ErrorKind::usage, fmt::format("the pattern '{}' cannot match anything", escape(pattern)),
        "patterns are relative to the target and follow gitignore's rules: '*.log', 'logs/', '/a/**/b'");
  }
  // A final `**` matches the contents of a directory, but not the directory itself.
  const bool means_contents = rule.components.back() == any_depth;
  if (!anchored && rule.components.size() == 1) rule.components.emplace(rule.components.begin(), any_depth);
  if (means_contents) rule.components.emplace_back("*");
  return rule;
}

bool PathPatterns::match(std::string_view path, bool is_directory) const {
  const std::vector<std::string> names = split(path, '/');
  std::vector<bool> chosen(names.size() + 1);  // At each depth, the last rule that matches decides.
  for (const Rule& rule : rules_) {
    const std::vector<bool> reached = matching_depths(rule.components, names);
    for (size_t depth = 1; depth <= names.size(); ++depth) {
      const bool fits = !rule.directories_only || is_directory || depth < names.size();
      if (reached[depth] && fits) chosen[depth] = !rule.negated;
    }
  }
  return std::find(chosen.begin(), chosen.end(), true) != chosen.end();
}

}  // namespace canny
