// Decides which members to extract, from the patterns of --member and --exclude.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace canny {

// A pattern is a name, or a glob in which `*` also matches `/`. A pattern that matches a directory covers
// everything below it. As in tar, a wanted pattern must match from the start of the path, but an excluded
// pattern can match from any name. For example, the pattern `b` excludes `a/b/c`, but does not select it.
class MemberFilter {
 public:
  // If `wanted` is empty, every member is wanted.
  MemberFilter(const std::vector<std::string>& wanted, const std::vector<std::string>& excluded);

  // Returns true if the member should be extracted, and records which wanted patterns it matches.
  bool includes(std::string_view member);
  // Returns the wanted patterns that have matched no member so far.
  [[nodiscard]] std::vector<std::string> unmatched() const;

 private:
  bool is_wanted(const std::string& path);
  [[nodiscard]] bool is_excluded(const std::string& path) const;

  std::map<std::string, bool, std::less<>> has_matched_;  // The keys are the wanted patterns.
  std::vector<std::string> wanted_globs_;
  std::vector<std::string> excluded_;
};

}  // namespace canny
