#include "cli/job/globs.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>

#include "cli/settings/values.hpp"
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

// Element N says whether the parts match the first N names.
std::vector<bool> matching_depths(const std::vector<std::string>& parts,
                                  const std::vector<std::string>& names) {
  std::vector<bool> reached(names.size() + 1);
  reached[0] = true;
  for (const std::string& part : parts) {
    if (part == any_depth) {
      std::fill(std::find(reached.begin(), reached.end(), true), reached.end(), true);
      continue;
    }
    for (size_t depth = names.size(); depth > 0; --depth) {
      reached[depth] = reached[depth - 1] && ::fnmatch(part.c_str(), names[depth - 1].c_str(), 0) == 0;
    }
    reached[0] = false;
  }
  return reached;
}

}  // namespace

Globs::Globs(const std::vector<std::string>& patterns, const Path& target) {
  for (const std::string& pattern : patterns) rules_.push_back(parse(pattern, target));
}

Globs::Rule Globs::parse(std::string_view pattern, const Path& target) {
  std::string_view rest = pattern;
  Rule rule;
  rule.negated = strip(rest, "!");
  rule.directories_only = rest.ends_with('/');
  const bool anchored = strip(rest, target.native() + "/") || strip(rest, "./") || strip(rest, "/");
  rule.parts = split(rest, '/');

  const auto leads_nowhere = [](const std::string& part) { return part == "." || part == ".."; };
  if (rule.parts.empty() || std::ranges::any_of(rule.parts, leads_nowhere)) {
    throw Error(
        Failure::usage, fmt::format("the pattern '{}' cannot match anything", escape(pattern)),
        "patterns are relative to the target and follow gitignore's rules: '*.log', 'logs/', '/a/**/b'");
  }
  // A final `**` means what is inside a directory, and not the directory itself.
  const bool means_contents = rule.parts.back() == any_depth;
  if (!anchored && rule.parts.size() == 1) rule.parts.emplace(rule.parts.begin(), any_depth);
  if (means_contents) rule.parts.emplace_back("*");
  return rule;
}

bool Globs::match(std::string_view path, bool is_directory) const {
  const std::vector<std::string> names = split(path, '/');
  std::vector<bool> chosen(names.size() + 1);  // at each depth, by the last rule that matches there
  for (const Rule& rule : rules_) {
    const std::vector<bool> reached = matching_depths(rule.parts, names);
    for (size_t depth = 1; depth <= names.size(); ++depth) {
      const bool fits = !rule.directories_only || is_directory || depth < names.size();
      if (reached[depth] && fits) chosen[depth] = !rule.negated;
    }
  }
  return std::find(chosen.begin(), chosen.end(), true) != chosen.end();
}

}  // namespace canny
