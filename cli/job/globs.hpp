#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// Patterns for paths in a target, by gitignore's rules.
class Globs {
 public:
  // A pattern may also begin with `./` or the target's own path, which both anchor it. Throws a usage Error
  // for one that could never match.
  Globs(const std::vector<std::string>& patterns, const Path& target);

  // The path is relative to the target. Whatever lies in a directory that matches, matches too.
  [[nodiscard]] bool match(std::string_view path, bool is_directory) const;

 private:
  struct Rule {
    std::vector<std::string> parts;  // a glob for each component, or `**`
    bool negated = false;
    bool directories_only = false;
  };

  static Rule parse(std::string_view pattern, const Path& target);

  std::vector<Rule> rules_;
};

}  // namespace canny
