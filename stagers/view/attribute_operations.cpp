// The handlers for FUSE requests that read and change attributes. The kernel has already checked the caller's
// permission, because the view is mounted with `default_permissions`. unmapped_ids.hpp has the exception.
#include <sys/xattr.h>

#include <cerrno>

#include "stagers/view/caller.hpp"
#include "stagers/view/server.hpp"
#include "txn/base/acl.hpp"
#include "txn/base/error.hpp"

namespace canny::view {
namespace {

void get_attributes(fuse_req_t request, fuse_ino_t inode, fuse_file_info* /*info*/) {
  handle_request(request,
                 [&](Server& server) { server.reply_status(request, server.workspace.stat(inode)); });
}

AttributeChange change_from(const struct stat& wanted, int fields) {
  AttributeChange change;
  if ((fields & FUSE_SET_ATTR_MODE) != 0) change.permissions = wanted.st_mode & ALLPERMS;
  if ((fields & FUSE_SET_ATTR_UID) != 0) change.uid = wanted.st_uid;
  if ((fields & FUSE_SET_ATTR_GID) != 0) change.gid = wanted.st_gid;
  // If the caller asks for the current time, the kernel fills it in, from the clock that it uses for writes.
  if ((fields & FUSE_SET_ATTR_ATIME) != 0) change.accessed = Timestamp::from(wanted.st_atim);
  if ((fields & FUSE_SET_ATTR_MTIME) != 0) change.modified = Timestamp::from(wanted.st_mtim);
  return change;
}

// chown(path, -1, -1) only clears the set-id bits, and the kernel does not check who may do that. Its request
// sets nothing but a regular file's change time. The request that comes before a write lacks that time.
void check_empty_chown(Server& server, fuse_req_t request, InodeId inode, int fields) {
  if ((fields & ~FUSE_SET_ATTR_CTIME) != 0) return;
  const Attributes entry = server.workspace.stat(inode).attributes;
  if ((entry.is_file() && fields == 0) || set_id_bits_to_clear(request, entry) == 0) return;
  server.unmapped_ids.require_owner(inode);
  const uid_t caller = fuse_req_ctx(request)->uid;
  if (caller != 0 && caller != entry.uid)
    throw IoError(EPERM, "set the owner of", server.workspace.path_of(inode));
}

void set_attributes(fuse_req_t request, fuse_ino_t inode, struct stat* wanted, int fields,
                    fuse_file_info* info) {
  handle_request(request, [&](Server& server) {
    check_empty_chown(server, request, inode, fields);
    const AttributeChange change = change_from(*wanted, fields);
    const bool sets_past_time =
        (fields & (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_ATIME_NOW)) == FUSE_SET_ATTR_ATIME;
    if (sets_past_time) server.unmapped_ids.require_owner(inode);
    server.unmapped_ids.require_may_change(inode, change);
    // truncate(2) on a path can keep old bytes, and no open has revalidated the file.
    if ((fields & FUSE_SET_ATTR_SIZE) != 0 && info == nullptr) {
      server.unmapped_ids.require_access(inode, W_OK);
      server.workspace.revalidate(inode, Access::write);
    }
    if ((fields & FUSE_SET_ATTR_SIZE) != 0)
      server.workspace.resize(inode, static_cast<uint64_t>(wanted->st_size));
    if (Connection::clears_set_id()) server.clear_set_id(request, inode);
    const AttributeChange needed = server.unmapped_ids.without_needless_ids(inode, change);
    server.reply_attributes(request, server.workspace.set_attributes(inode, needed));
  });
}

void read_link(fuse_req_t request, fuse_ino_t inode) {
  handle_request(request, [&](Server& server) {
    fuse_reply_readlink(request, server.workspace.read_link(inode).c_str());
  });
}

void stat_file_system(fuse_req_t request, fuse_ino_t /*inode*/) {
  handle_request(request, [&](Server& server) {
    const struct statvfs status = server.workspace.stat_file_system();
    fuse_reply_statfs(request, &status);
  });
}

// Replies to getxattr or listxattr. A buffer size of 0 means that the caller asks only for the size.
void reply_xattr_bytes(fuse_req_t request, const std::string& bytes, size_t buffer_capacity) {
  if (buffer_capacity == 0) {
    fuse_reply_xattr(request, bytes.size());
  } else if (buffer_capacity < bytes.size()) {
    fuse_reply_err(request, ERANGE);
  } else {
    fuse_reply_buf(request, bytes.data(), bytes.size());
  }
}

void get_xattr(fuse_req_t request, fuse_ino_t inode, const char* key, size_t buffer_capacity) {
  handle_request(request, [&](Server& server) {
    const std::optional<std::string> value = server.workspace.get_xattr(inode, key);
    if (value) {
      reply_xattr_bytes(request, *value, buffer_capacity);
    } else {
      fuse_reply_err(request, ENODATA);
    }
  });
}

void list_xattrs(fuse_req_t request, fuse_ino_t inode, size_t buffer_capacity) {
  handle_request(request, [&](Server& server) {
    std::string keys;
    for (const std::string& key : server.workspace.list_xattrs(inode)) {
      if (!key.starts_with("trusted.") || !has_dropped_root(request)) keys.append(key).push_back('\0');
    }
    reply_xattr_bytes(request, keys, buffer_capacity);
  });
}

// An ACL also sets the mode. The kernel leaves it to the file system to clear the setgid bit then.
void set_access_acl(Server& server, fuse_req_t request, InodeId inode, AttributeChange change) {
  const Attributes before = server.workspace.stat(inode).attributes;
  if ((before.mode & S_ISGID) != 0 && !may_keep_setgid(request, before)) {
    change.permissions = (before.mode & (S_ISUID | S_ISVTX)) |
                         acl::permissions_of(change.xattrs.at(acl::access_key).value_or(""));
  }
  server.unmapped_ids.note_mode_change(server.workspace.set_attributes(inode, change), before.mode);
}

void set_xattr(fuse_req_t request, fuse_ino_t inode, const char* key, const char* value, size_t size,
               int flags) {
  handle_request(request, [&](Server& server) {
    const bool exists = server.workspace.get_xattr(inode, key).has_value();
    if (exists && (flags & XATTR_CREATE) != 0) throw IoError(EEXIST, "set", key);
    if (!exists && (flags & XATTR_REPLACE) != 0) throw IoError(ENODATA, "set", key);
    const AttributeChange change{.xattrs = {{key, std::string(value, size)}}};
    server.unmapped_ids.require_may_change(inode, change);
    if (key == acl::access_key) {
      set_access_acl(server, request, inode, change);
    } else {
      server.workspace.set_attributes(inode, change);
    }
    fuse_reply_err(request, 0);
  });
}

void remove_xattr(fuse_req_t request, fuse_ino_t inode, const char* key) {
  handle_request(request, [&](Server& server) {
    const bool exists = server.workspace.get_xattr(inode, key).has_value();
    const AttributeChange change{.xattrs = {{key, std::nullopt}}};
    server.unmapped_ids.require_may_change(inode, change);
    if (exists) server.workspace.set_attributes(inode, change);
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
