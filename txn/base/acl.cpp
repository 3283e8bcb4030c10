#include "txn/base/acl.hpp"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include <array>
#include <cstddef>
#include <cstring>

namespace canny::acl {
namespace {

// Returns the offset of the permissions in the first entry with this tag, or 0 if there is no such entry.
// Tags and permissions are small little-endian numbers, so the first byte of each field holds its whole
// value.
size_t permissions_offset(const std::string& acl, int tag) {
  constexpr size_t size = sizeof(posix_acl_xattr_entry);
  for (size_t offset = sizeof(posix_acl_xattr_header); offset + size <= acl.size(); offset += size) {
    if (acl[offset] == tag) return offset + offsetof(posix_acl_xattr_entry, e_perm);
  }
  return 0;
}

// Returns the offsets of the permissions that make up the mode: those of the owner, the group class and
// others. The group class is the mask entry if the ACL has one. The offset of a missing entry is 0.
std::array<size_t, 3> mode_offsets(const std::string& acl) {
  const size_t mask = permissions_offset(acl, ACL_MASK);
  return {permissions_offset(acl, ACL_USER_OBJ), mask != 0 ? mask : permissions_offset(acl, ACL_GROUP_OBJ),
          permissions_offset(acl, ACL_OTHER)};
}

}  // namespace

uint32_t permissions_of(const std::string& acl) {
  uint32_t permissions = 0;
  for (const size_t offset : mode_offsets(acl))
    permissions = permissions << 3U | (offset == 0 ? 0 : acl[offset] & 7U);
  return permissions;
}

bool has_unmapped_id(const std::string& acl) {
  posix_acl_xattr_entry entry{};
  for (size_t offset = sizeof(posix_acl_xattr_header); offset + sizeof entry <= acl.size();
       offset += sizeof entry) {
    std::memcpy(&entry, &acl[offset], sizeof entry);
    const int tag = le16toh(entry.e_tag);
    if ((tag == ACL_USER || tag == ACL_GROUP) && entry.e_id == UINT32_MAX) return true;
  }
  return false;
}

std::string with_permissions(std::string acl, uint32_t permissions) {
  unsigned shift = 9;
  for (const size_t offset : mode_offsets(acl)) {
    shift -= 3;
    if (offset != 0) acl[offset] = static_cast<char>(permissions >> shift & 7U);
  }
  return acl;
}

bool is_trivial(const std::string& acl) { return permissions_offset(acl, ACL_MASK) == 0; }

std::string from_mode_and_user(uint32_t mode, uint32_t uid, uint32_t access) {
  std::string acl;
  const auto append = [&](const auto& field) {
    acl.append(reinterpret_cast<const char*>(&field), sizeof field);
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

// RFC 7530, section 6.2.1, defines the entries. The ACL begins with their count. Each entry has four
// big-endian words (type, flags, access mask and the length of a name), and then the name, padded to a whole
// word.
bool is_inheritable(std::string_view nfs4_acl) {
  constexpr uint32_t inherit_flags = 0x3;  // ACE4_FILE_INHERIT_ACE and ACE4_DIRECTORY_INHERIT_ACE
  const auto word_at = [&](size_t position) {
    uint32_t word = 0;
    std::memcpy(&word, &nfs4_acl[position], sizeof word);
    return be32toh(word);
  };
  for (size_t offset = 4; offset + 16 <= nfs4_acl.size();
       offset += 16 + (size_t{word_at(offset + 12)} + 3) / 4 * 4) {
    if ((word_at(offset + 4) & inherit_flags) != 0) return true;
  }
  return false;
}

}  // namespace canny::acl
