// Describes which users and groups exist in a user namespace, such as a container's.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "txn/base/attributes.hpp"

namespace canny {

// The user ids or the group ids of a user namespace. stat reports every other id as the overflow id, which is
// usually that of `nobody`.
class IdMap {
 public:
  // Reads the map of this process. `kind` is "uid" or "gid". Without /proc, every id counts as mapped.
  static IdMap of_this_process(const std::string& kind);
  // Returns the map of a namespace below this one that has only the given id.
  [[nodiscard]] IdMap only(uint32_t id) const;

  [[nodiscard]] bool contains(uint32_t id) const;
  [[nodiscard]] uint64_t size() const;
  [[nodiscard]] bool is_complete() const { return size() >= UINT32_MAX; }
  // Returns true if stat also reports this id for entries whose real id is not in the map.
  [[nodiscard]] bool may_be_unmapped(uint32_t id) const { return id == overflow_ && !is_complete(); }
  [[nodiscard]] uint32_t overflow() const { return overflow_; }

 private:
  struct Range {
    uint32_t first = 0;
    uint32_t count = 0;
  };

  std::vector<Range> ranges_;
  uint32_t overflow_ = 65534;
};

struct NamespaceIds {
  IdMap users;
  IdMap groups;

  static const NamespaceIds& of_this_process();

  [[nodiscard]] bool is_complete() const { return users.is_complete() && groups.is_complete(); }
  [[nodiscard]] bool contain(const Attributes& entry) const {
    return users.contains(entry.uid) && groups.contains(entry.gid);
  }
};

// Returns true if this process sees the real owner and the real group of the entry.
bool has_known_ids(const Attributes& entry);

// Returns true if the entry is known to belong to this process's user.
bool is_own(const Attributes& entry);

// Returns true if this process is root, and root's privileges apply to the entry. In a user namespace they
// apply only if both the owner and the group are mapped.
bool is_root_over(const Attributes& entry);

}  // namespace canny
