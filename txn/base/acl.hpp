// Reads and edits POSIX and NFSv4 access control lists (ACLs). Each ACL here is a string of bytes, in the
// form that the kernel returns as the value of an extended attribute.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace canny::acl {

// These are the names of the extended attributes that hold ACLs.
inline const std::string access_key = "system.posix_acl_access";
inline const std::string default_key = "system.posix_acl_default";
inline const std::string nfs4_key = "system.nfs4_acl";

// Returns the nine permission bits that stat reports for a file with this POSIX ACL.
uint32_t permissions_of(const std::string& acl);

// Returns the POSIX ACL as it would be after a chmod to `permissions`.
std::string with_permissions(std::string acl, uint32_t permissions);

// Returns true if the permission bits express the whole POSIX ACL. A file system does not store such an ACL.
bool is_trivial(const std::string& acl);

// Returns true if the POSIX ACL names a user or group that has no id in the reader's user namespace. Such an
// ACL cannot be set on another file.
bool has_unmapped_id(const std::string& acl);

// Returns a POSIX ACL that is equivalent to `mode`, with one more entry, which gives the user `uid` the
// permissions in `access` (a combination of R_OK, W_OK and X_OK).
std::string from_mode_and_user(uint32_t mode, uint32_t uid, uint32_t access);

// Returns true if a directory's NFSv4 ACL has an entry that new files or new directories inherit.
bool is_inheritable(std::string_view nfs4_acl);

}  // namespace canny::acl
