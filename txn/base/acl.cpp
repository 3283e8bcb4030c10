#include "txn/base/acl.hpp"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include <array>
#include <cstddef>
#include <cstring>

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

std::string granting(uint32_t mode, uint32_t uid, uint32_t access) {
  std::string acl;
  const auto append = [&](const auto& part) {
    acl.append(reinterpret_cast<const char*>(&part), sizeof part);
  };
  const auto add = [&](uint16_t tag, uint32_t permissions, uint32_t id = ACL_UNDEFINED_ID) {
    append(posix_acl_xattr_entry{htole16(tag), htole16(permissions & 7U), htole32(id)});
  };
  append(posix_acl_xattr_header{htole32(POSIX_ACL_XATTR_VERSION)});
  add(ACL_USER_OBJ, mode >> 6U);
  add(ACL_USER, access, uid);
  add(ACL_GROUP_OBJ, mode >> 3U);
  add(ACL_MASK, mode >> 3U | access);
  add(ACL_OTHER, mode);
  return acl;
}

// RFC 7530, 6.2.1: a count, and for each entry its type, flags, access mask and a padded name.
bool is_inheritable(std::string_view nfs4_acl) {
  constexpr uint32_t inherit_flags = 0x3;
  const auto word_at = [&](size_t offset) {
    uint32_t word = 0;
    std::memcpy(&word, &nfs4_acl[offset], sizeof word);
    return be32toh(word);
  };
  for (size_t at = 4; at + 16 <= nfs4_acl.size(); at += 16 + (size_t{word_at(at + 12)} + 3) / 4 * 4) {
    if ((word_at(at + 4) & inherit_flags) != 0) return true;
  }
  return false;
}

}  // namespace canny::acl
