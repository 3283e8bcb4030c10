// POSIX ACLs in the form that the kernel gives them as extended attributes.
#pragma once

#include <cstdint>
#include <string>

namespace canny::acl {

inline const std::string access_key = "system.posix_acl_access";
inline const std::string default_key = "system.posix_acl_default";

// The nine permission bits that stand for the ACL.
uint32_t permissions_of(const std::string& acl);
// The ACL after a chmod.
std::string with_permissions(std::string acl, uint32_t permissions);
// True if the permission bits say all that the ACL does, and then it is not stored.
bool is_trivial(const std::string& acl);

}  // namespace canny::acl
