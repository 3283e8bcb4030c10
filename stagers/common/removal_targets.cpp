#include "stagers/common/removal_targets.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <utility>

#include "stagers/common/mount_point.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

void add_targets(std::vector<Path> entries, std::vector<RemovalTarget>& targets) {
  Path parent = entries.front().parent_path();
  for (const Path& entry : entries) {
    while (!is_within(entry.parent_path(), parent)) parent = parent.parent_path();
  }
  if (entries.size() == 1 || ::access(parent.c_str(), W_OK | X_OK) == 0) {
    targets.push_back({std::move(parent), std::move(entries)});
    return;
  }
  std::map<Path, std::vector<Path>> by_subdirectory;
  for (Path& entry : entries)
    by_subdirectory[*entry.lexically_relative(parent).begin()].push_back(std::move(entry));
  for (auto& [name, group] : by_subdirectory) add_targets(std::move(group), targets);
}

}  // namespace

std::vector<RemovalTarget> choose_removal_targets(std::vector<Path> entries) {
  // Paths compare name by name, so the contents of a directory sort directly after the directory.
  std::sort(entries.begin(), entries.end());
  std::map<Path, std::vector<Path>> by_mount;
  Path outer;
  Path mount;
  for (const Path& entry : entries) {
    if (!outer.empty() && is_within(entry, outer)) continue;
    const activity::WatchedCall watched;
    if (entry.parent_path() != outer.parent_path()) mount = mount_point_of(entry.parent_path());
    by_mount[mount].push_back(entry);
    outer = entry;
  }
  std::vector<RemovalTarget> targets;
  const activity::WatchedCall watched;
  for (auto& [point, group] : by_mount) add_targets(std::move(group), targets);
  return targets;
}

}  // namespace canny
