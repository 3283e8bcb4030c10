#include "txn/tree/acl.hpp"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include <array>
#include <cstddef>

namespace canny::acl {
namespace {

// Tags and permissions are small and little-endian, so the first byte of each is all of it.
size_t permissions_at(const std::string& acl, int tag) {
  constexpr size_t size = sizeof(posix_acl_xattr_entry);
  for (size_t at = sizeof(posix_acl_xattr_header); at + size <= acl.size(); at += size) {
    if (acl[at] == tag) return at + offsetof(posix_acl_xattr_entry, e_perm);
  }
  return 0;
}

// For the owner, the group class and others; 0 where the entry is missing.
std::array<size_t, 3> places_of_mode(const std::string& acl) {
  const size_t mask = permissions_at(acl, ACL_MASK);
  return {permissions_at(acl, ACL_USER_OBJ), mask != 0 ? mask : permissions_at(acl, ACL_GROUP_OBJ),
          permissions_at(acl, ACL_OTHER)};
}

}  // namespace

uint32_t permissions_of(const std::string& acl) {
  uint32_t permissions = 0;
  for (const size_t at : places_of_mode(acl)) permissions = permissions << 3U | (at == 0 ? 0 : acl[at] & 7U);
  return permissions;
}

std::string with_permissions(std::string acl, uint32_t permissions) {
  unsigned shift = 9;
  for (const size_t at : places_of_mode(acl)) {
    shift -= 3;
    if (at != 0) acl[at] = static_cast<char>(permissions >> shift & 7U);
  }
  return acl;
}

bool is_trivial(const std::string& acl) { return permissions_at(acl, ACL_MASK) == 0; }

}  // namespace canny::acl
