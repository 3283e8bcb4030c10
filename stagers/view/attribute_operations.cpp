// The requests that read and change attributes. The kernel has checked the caller's permission.
#include <sys/xattr.h>

#include <cerrno>

#include "stagers/view/server.hpp"
#include "txn/base/error.hpp"

namespace canny::view {
namespace {

void get_attributes(fuse_req_t request, fuse_ino_t inode, fuse_file_info* /*info*/) {
  answer(request, [&](Server& server) { server.reply_attributes(request, server.workspace.stat(inode)); });
}

AttributeChange change_from(const struct stat& wanted, int fields) {
  AttributeChange change;
  if ((fields & FUSE_SET_ATTR_MODE) != 0) change.permissions = wanted.st_mode & ALLPERMS;
  if ((fields & FUSE_SET_ATTR_UID) != 0) change.uid = wanted.st_uid;
  if ((fields & FUSE_SET_ATTR_GID) != 0) change.gid = wanted.st_gid;
  // Even for "now" the kernel fills in the time, by the clock that it stamps writes with.
  if ((fields & FUSE_SET_ATTR_ATIME) != 0) change.accessed = Timestamp::from(wanted.st_atim);
  if ((fields & FUSE_SET_ATTR_MTIME) != 0) change.modified = Timestamp::from(wanted.st_mtim);
  return change;
}

void set_attributes(fuse_req_t request, fuse_ino_t inode, struct stat* wanted, int fields,
                    fuse_file_info* info) {
  answer(request, [&](Server& server) {
    // A truncate by name may keep old bytes without an open.
    if ((fields & FUSE_SET_ATTR_SIZE) != 0 && info == nullptr)
      server.workspace.revalidate(inode, Access::write);
    if ((fields & FUSE_SET_ATTR_SIZE) != 0)
      server.workspace.resize(inode, static_cast<uint64_t>(wanted->st_size));
    if (Connection::clears_set_id()) server.clear_set_id(inode);
    server.reply_attributes(request, server.workspace.set_attributes(inode, change_from(*wanted, fields)));
  });
}

void read_link(fuse_req_t request, fuse_ino_t inode) {
  answer(request,
         [&](Server& server) { fuse_reply_readlink(request, server.workspace.read_link(inode).c_str()); });
}

void stat_file_system(fuse_req_t request, fuse_ino_t /*inode*/) {
  answer(request, [&](Server& server) {
    const struct statvfs status = server.workspace.stat_file_system();
    fuse_reply_statfs(request, &status);
  });
}

// A caller with no room asks for the size.
void reply_sized(fuse_req_t request, const std::string& bytes, size_t room) {
  if (room == 0) {
    fuse_reply_xattr(request, bytes.size());
  } else {
    room < bytes.size() ? fuse_reply_err(request, ERANGE)
                        : fuse_reply_buf(request, bytes.data(), bytes.size());
  }
}

void get_xattr(fuse_req_t request, fuse_ino_t inode, const char* key, size_t room) {
  answer(request, [&](Server& server) {
    const std::optional<std::string> value = server.workspace.get_xattr(inode, key);
    value ? reply_sized(request, *value, room) : void(fuse_reply_err(request, ENODATA));
  });
}

void list_xattrs(fuse_req_t request, fuse_ino_t inode, size_t room) {
  answer(request, [&](Server& server) {
    std::string keys;
    for (const std::string& key : server.workspace.list_xattrs(inode)) keys.append(key).push_back('\0');
    reply_sized(request, keys, room);
  });
}

void set_xattr(fuse_req_t request, fuse_ino_t inode, const char* key, const char* value, size_t size,
               int flags) {
  answer(request, [&](Server& server) {
    const bool exists = server.workspace.get_xattr(inode, key).has_value();
    if ((flags & (exists ? XATTR_CREATE : XATTR_REPLACE)) != 0)
      throw IoError(exists ? EEXIST : ENODATA, "set", key);
    server.workspace.set_attributes(inode, {.xattrs = {{key, std::string(value, size)}}});
    fuse_reply_err(request, 0);
  });
}

void remove_xattr(fuse_req_t request, fuse_ino_t inode, const char* key) {
  answer(request, [&](Server& server) {
    const bool exists = server.workspace.get_xattr(inode, key).has_value();
    if (exists) server.workspace.set_attributes(inode, {.xattrs = {{key, std::nullopt}}});
    fuse_reply_err(request, exists || std::string_view(key).starts_with("system.posix_acl_") ? 0 : ENODATA);
  });
}

}  // namespace

void add_attribute_operations(fuse_lowlevel_ops& operations) {
  operations.getattr = get_attributes;
  operations.setattr = set_attributes;
  operations.readlink = read_link;
  operations.statfs = stat_file_system;
  operations.getxattr = get_xattr;
  operations.listxattr = list_xattrs;
  operations.setxattr = set_xattr;
  operations.removexattr = remove_xattr;
}

}  // namespace canny::view
