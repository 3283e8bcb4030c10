#include "job/policy/path_patterns.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <boost/filesystem/operations.hpp>

#include "job/policy/glob_spelling.hpp"
#include "job/process/account.hpp"
#include "job/text/format.hpp"
#include "job/text/parse.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

constexpr std::string_view any_depth = "**";

bool strip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// An absolute glob may reach the target through a symlink. This makes it begin with the target's resolved
// path.
std::string with_resolved_target(const std::string& glob, const Path& target) {
  if (!glob.starts_with('/') || glob.starts_with(target.native() + '/')) return glob;
  for (size_t end = glob.find('/', 1); end != std::string::npos; end = glob.find('/', end + 1)) {
    boost::system::error_code missing;
    const Path real = boost::filesystem::canonical(glob.substr(0, end), missing);
    if (missing) break;
    if (is_within(target, real) && (real.native() + glob.substr(end)).starts_with(target.native() + '/'))
      return real.native() + glob.substr(end);
  }
  return glob;
}

std::string normalize(const std::string& glob, const Path& target) {
  return with_resolved_target(glob.starts_with("~/") ? expand_tilde(glob) : glob, target);
}

// Returns the normalized glob without its `!`.
std::string positive_glob(const std::string& pattern, const Path& target) {
  const std::string glob = trim_glob(pattern);
  return normalize(glob.substr(glob.starts_with('!') ? 1 : 0), target);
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

PathPatterns::PathPatterns(const std::vector<std::string>& patterns, const Path& target)
    : patterns_(patterns), has_matched_(patterns.size()) {
  for (size_t index = 0; index < patterns.size(); ++index) {
    const std::string trimmed = trim_glob(patterns[index]);
    std::string_view rest = trimmed;
    const bool is_negated = strip(rest, "!");
    std::vector<std::string> globs = expand_braces(std::string(rest));
    if (globs.size() > 1) globs.emplace_back(rest);  // A file's name may contain braces too.
    for (const std::string& glob : globs) add_rule(normalize(glob, target), is_negated, index, target);
  }
}

void PathPatterns::add_rule(std::string_view glob, bool is_negated, size_t pattern, const Path& target) {
  std::string_view rest = glob;
  Rule rule{.negated = is_negated, .pattern = pattern};
  rule.directories_only = rest.ends_with('/');
  const bool anchored = strip(rest, target.native() + "/") || strip(rest, "./") || strip(rest, "/");
  rule.components = split(rest, '/');

  const auto is_dot_name = [](const std::string& component) { return component == "." || component == ".."; };
  if (rule.components.empty() || std::ranges::any_of(rule.components, is_dot_name)) {
    throw Error(
        ErrorKind::usage, fmt::format("the pattern '{}' cannot match anything", escape(patterns_[pattern])),
        "patterns are relative to the target and follow gitignore's rules: '*.log', 'logs/', '/a/**/b'");
  }
  // A final `**` matches the contents of a directory, but not the directory itself.
  const bool means_contents = rule.components.back() == any_depth;
  if (!anchored && rule.components.size() == 1) rule.components.emplace(rule.components.begin(), any_depth);
  if (means_contents) rule.components.emplace_back("*");
  rules_.push_back(std::move(rule));
}

bool PathPatterns::match(std::string_view path, bool is_directory) const {
  const std::vector<std::string> names = split(path, '/');
  std::vector<bool> chosen(names.size() + 1);  // At each depth, the last rule that matches decides.
  for (const Rule& rule : rules_) {
    const std::vector<bool> reached = matching_depths(rule.components, names);
    for (size_t depth = 1; depth <= names.size(); ++depth) {
      const bool fits = !rule.directories_only || is_directory || depth < names.size();
      if (!reached[depth] || !fits) continue;
      chosen[depth] = !rule.negated;
      has_matched_[rule.pattern].store(true, std::memory_order_relaxed);
    }
  }
  return std::find(chosen.begin(), chosen.end(), true) != chosen.end();
}

std::vector<std::string> PathPatterns::unmatched() const {
  std::vector<std::string> patterns;
  for (size_t index = 0; index < patterns_.size(); ++index) {
    if (!has_matched_[index]) patterns.push_back(patterns_[index]);
  }
  return patterns;
}

bool PathPatterns::has_matched(const std::string& pattern) const {
  const auto found = std::ranges::find(patterns_, pattern);
  return found != patterns_.end() && has_matched_[static_cast<size_t>(found - patterns_.begin())];
}

std::vector<std::string> patterns_for(const Path& target, std::vector<std::string> patterns,
                                      const std::vector<Path>& targets) {
  std::erase_if(patterns, [&](const std::string& pattern) {
    return std::ranges::any_of(targets, [&](const Path& other) {
      return other != target && positive_glob(pattern, other).starts_with(other.native() + '/');
    });
  });
  return patterns;
}

std::vector<std::string> pattern_warnings(std::string_view option, const std::vector<std::string>& patterns,
                                          const std::vector<Path>& targets) {
  std::vector<std::string> warnings;
  for (const std::string& pattern : patterns) {
    const auto hint_in = [&](const Path& target) {
      return glob_hint(positive_glob(pattern, target), target);
    };
    if (std::ranges::any_of(targets, [&](const Path& target) { return hint_in(target).empty(); })) continue;
    warnings.push_back(
        fmt::format("--{} {} may match nothing: {}", option, shell_quote(pattern), hint_in(targets.front())));
  }
  return warnings;
}

}  // namespace canny
