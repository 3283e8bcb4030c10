// Parses the plugin's arguments in plugstack.conf. They are the only settings that root reads.
#pragma once

#include <set>
#include <span>
#include <string>

namespace canny::spank {

struct SiteConfig {
  std::set<std::string> partitions;  // In these partitions, jobs get a transaction without asking.
  bool allow_other = false;
  std::string program;  // See find_program().

  // An unknown argument is reported and then ignored, because a failing hook would drain the node.
  explicit SiteConfig(std::span<char*> arguments);

  // Returns the `program=` argument, or else the canny that was installed with this plugin. Throws if there
  // is neither.
  [[nodiscard]] std::string find_program() const;
};

}  // namespace canny::spank
