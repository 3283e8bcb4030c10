#include "txn/shared/foreign_group.hpp"

#include <sys/stat.h>

#include <mutex>

#include "txn/base/acl.hpp"
#include "txn/base/log.hpp"

namespace canny {

uint32_t without_group_difference(uint32_t permissions) {
  const uint32_t common = permissions & (permissions >> 3U) & S_IRWXO;
  return (permissions & ~uint32_t{S_IRWXG | S_IRWXO}) | (common << 3U) | common;
}

void narrow_for_foreign_group(AttributeChange& change) {
  if (change.gid || !change.permissions) return;
  const uint32_t narrowed = without_group_difference(*change.permissions);
  if (narrowed == *change.permissions) return;
  change.permissions = narrowed;
  change.xattrs.erase(acl::nfs4_key);
  if (const auto access = change.xattrs.find(acl::access_key);
      access != change.xattrs.end() && access->second)
    access->second = acl::with_permissions(*access->second, narrowed);
  static std::once_flag once;
  std::call_once(once, [] {
    log::warning(
        "an entry keeps a group that you are not in, so that group gets only the permissions that everybody "
        "gets");
  });
}

}  // namespace canny
