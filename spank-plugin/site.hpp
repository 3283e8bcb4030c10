#pragma once

#include <set>
#include <span>
#include <string>

namespace canny::spank {

// The plugin's arguments in plugstack.conf: the only settings that root reads.
struct Site {
  std::set<std::string> partitions;  // where jobs are transactions unasked
  bool allow_other = false;
  std::string program;  // see find_program()

  // An unknown argument is reported and ignored, since a failing hook would drain the node.
  explicit Site(std::span<char*> arguments);

  // The argument, or else the canny that was installed with this plugin. Throws if there is none.
  [[nodiscard]] std::string find_program() const;
};

}  // namespace canny::spank
