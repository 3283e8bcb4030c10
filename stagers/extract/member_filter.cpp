#include "stagers/extract/member_filter.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "stagers/common/paths.hpp"

namespace canny {
namespace {

// Returns the path with a leading "./", and without other `.` names or extra slashes, so that all spellings
// of a path compare equal. For example, "a//./b/" becomes "./a/b".
std::string normal_form(std::string_view path) {
  std::string normal = ".";
  for (const std::string_view name : components(path)) {
    if (name != ".") normal.append("/").append(name);
  }
  return normal;
}

bool matches(const std::string& glob, const char* path) {
  return ::fnmatch(glob.c_str(), path, FNM_LEADING_DIR) == 0;
}

}  // namespace

MemberFilter::MemberFilter(const std::vector<std::string>& wanted, const std::vector<std::string>& excluded) {
  for (const std::string& pattern : wanted) {
    const std::string normal = normal_form(pattern);
    has_matched_.emplace(normal, false);
    if (normal.find_first_of("*?[\\") != std::string::npos) wanted_globs_.push_back(normal);
  }
  for (const std::string& pattern : excluded) {
    // A pattern with a leading "./" matches only from the start of a path.
    const std::string normal = normal_form(pattern);
    if (normal != ".") excluded_.push_back(pattern.starts_with("./") ? normal : normal.substr(2));
  }
}

bool MemberFilter::includes(std::string_view member) {
  if (has_matched_.empty() && excluded_.empty()) return true;
  const std::string path = normal_form(member);
  return is_wanted(path) && !is_excluded(path);
}

std::vector<std::string> MemberFilter::unmatched() const {
  std::vector<std::string> patterns;
  for (const auto& [pattern, has_matched] : has_matched_) {
    if (!has_matched) patterns.push_back(pattern == "." ? pattern : pattern.substr(2));
  }
  return patterns;
}

bool MemberFilter::is_wanted(const std::string& path) {
  bool wanted = has_matched_.empty();
  const auto note = [&](std::string_view pattern) {
    const auto found = has_matched_.find(pattern);
    if (found == has_matched_.end()) return;
    found->second = true;
    wanted = true;
  };
  for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/', end - 1)) {
    note(std::string_view(path).substr(0, end));
  }
  for (const std::string& glob : wanted_globs_) {
    if (matches(glob, path.c_str())) note(glob);
  }
  return wanted;
}

bool MemberFilter::is_excluded(const std::string& path) const {
  return std::any_of(excluded_.begin(), excluded_.end(), [&](const std::string& glob) {
    if (glob.starts_with("./")) return matches(glob, path.c_str());
    for (size_t slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1)) {
      if (matches(glob, &path[slash + 1])) return true;
    }
    return false;
  });
}

}  // namespace canny
