// POSIX and NFSv4 ACLs in the form that the kernel gives them as extended attributes.
#pragma once

#include <cstdint>
#include <string>

namespace canny::acl {

inline const std::string access_key = "system.posix_acl_access";
inline const std::string default_key = "system.posix_acl_default";

inline const std::string nfs4_key = "system.nfs4_acl";

// The nine permission bits that stand for the ACL.
uint32_t permissions_of(const std::string& acl);
// The ACL after a chmod.
std::string with_permissions(std::string acl, uint32_t permissions);
// True if the permission bits say all that the ACL does, and then it is not stored.
bool is_trivial(const std::string& acl);
// A POSIX ACL that says what the mode does, and gives one user this access besides.
std::string granting(uint32_t mode, uint32_t uid, uint32_t access);

// True if a directory's NFSv4 ACL has an entry that new files or directories inherit.
bool is_inheritable(std::string_view nfs4_acl);

}  // namespace canny::acl
