// Matches paths in a target against the patterns of --direct, --temp and --checkpoint-on.
#pragma once

#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// Holds a list of patterns that follow the rules of gitignore, and may also have braces. Any thread may call.
class PathPatterns {
 public:
  // As with a leading `/`, a pattern that begins with `./` or with a path to the target is anchored at the
  // target. Throws a usage Error for a pattern that can never match.
  PathPatterns(const std::vector<std::string>& patterns, const Path& target);

  // The path must be relative to the target. If a directory matches, everything below it matches too.
  [[nodiscard]] bool match(std::string_view path, bool is_directory) const;

  // Returns the patterns, as they were given, that have matched no path in any call of match().
  [[nodiscard]] std::vector<std::string> unmatched() const;
  [[nodiscard]] bool has_matched(const std::string& pattern) const;

 private:
  struct Rule {
    std::vector<std::string> components;  // Each item is a glob for one name, or `**`.
    bool negated = false;
    bool directories_only = false;
    size_t pattern = 0;  // This is an index into patterns_.
  };

  void add_rule(std::string_view glob, bool is_negated, size_t pattern, const Path& target);

  std::vector<std::string> patterns_;
  std::vector<Rule> rules_;
  mutable std::vector<std::atomic<bool>> has_matched_;
};

// Returns the patterns that apply in one of a job's targets. Those are all but the ones that begin with the
// path of another target.
std::vector<std::string> patterns_for(const Path& target, std::vector<std::string> patterns,
                                      const std::vector<Path>& targets);

// Returns a line of advice for each pattern that is probably a mistake in every target. `option` is a name
// such as "temp".
std::vector<std::string> pattern_warnings(std::string_view option, const std::vector<std::string>& patterns,
                                          const std::vector<Path>& targets);

}  // namespace canny
