#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace canny {

// Which members to extract. A pattern is a name or a glob whose `*` also matches `/`, and covers all that
// lies below what it matches. As in tar, a wanted one matches from the start, an excluded one from any name.
class Selection {
 public:
  // With none wanted, all are.
  Selection(const std::vector<std::string>& wanted, const std::vector<std::string>& excluded);

  bool includes(std::string_view member);
  // The wanted patterns that have matched nothing so far.
  [[nodiscard]] std::vector<std::string> unmatched() const;

 private:
  bool is_wanted(const std::string& path);
  [[nodiscard]] bool is_excluded(const std::string& path) const;

  std::map<std::string, bool, std::less<>> has_matched_;  // by wanted pattern
  std::vector<std::string> wanted_globs_;
  std::vector<std::string> excluded_;
};

}  // namespace canny
