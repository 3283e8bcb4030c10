#include "txn/base/id_map.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace canny {

IdMap IdMap::of_this_process(const std::string& kind) {
  IdMap map;
  std::ifstream lines("/proc/self/" + kind + "_map");
  if (!lines) map.ranges_.push_back({0, UINT32_MAX});
  uint32_t outside = 0;
  for (Range range; lines >> range.first >> outside >> range.count;) map.ranges_.push_back(range);
  if (uint32_t id = 0; std::ifstream("/proc/sys/kernel/overflow" + kind) >> id) map.overflow_ = id;
  return map;
}

IdMap IdMap::only(uint32_t id) const {
  IdMap map = *this;
  map.ranges_ = {{id, 1}};
  return map;
}

bool IdMap::contains(uint32_t id) const {
  return std::ranges::any_of(
      ranges_, [&](Range range) { return id >= range.first && id - range.first < range.count; });
}

uint64_t IdMap::size() const {
  uint64_t size = 0;
  for (const Range range : ranges_) size += range.count;
  return size;
}

const NamespaceIds& NamespaceIds::of_this_process() {
  // This is never destroyed, because threads may still use it while the process exits.
  static const auto* const ids =
      new NamespaceIds{IdMap::of_this_process("uid"), IdMap::of_this_process("gid")};
  return *ids;
}

bool has_known_ids(const Attributes& entry) {
  const NamespaceIds& ids = NamespaceIds::of_this_process();
  return !ids.users.may_be_unmapped(entry.uid) && !ids.groups.may_be_unmapped(entry.gid);
}

bool is_own(const Attributes& entry) {
  return entry.uid == ::geteuid() && !NamespaceIds::of_this_process().users.may_be_unmapped(entry.uid);
}

bool is_root_over(const Attributes& entry) {
  return ::geteuid() == 0 && NamespaceIds::of_this_process().contain(entry);
}

}  // namespace canny
