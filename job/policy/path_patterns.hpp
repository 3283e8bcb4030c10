// Matches paths in a target against the patterns of --direct, --temp and --checkpoint-on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// Holds a list of patterns that follow the rules of gitignore.
class PathPatterns {
 public:
  // As with a leading `/`, a pattern that begins with `./` or with the target's own path is anchored at the
  // target. Throws a usage Error for a pattern that can never match.
  PathPatterns(const std::vector<std::string>& patterns, const Path& target);

  // The path must be relative to the target. If a directory matches, everything below it matches too.
  [[nodiscard]] bool match(std::string_view path, bool is_directory) const;

 private:
  struct Rule {
    std::vector<std::string> components;  // Each item is a glob for one name, or `**`.
    bool negated = false;
    bool directories_only = false;
  };

  static Rule parse(std::string_view pattern, const Path& target);

  std::vector<Rule> rules_;
};

}  // namespace canny
