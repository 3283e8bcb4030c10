#include "stagers/view/server.hpp"

#include <cerrno>
#include <new>

#include "stagers/view/caller.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny::view {
namespace {

struct stat status_of(const Attributes& attributes) {
  struct stat status {};
  status.st_ino = attributes.inode_number;
  status.st_mode = attributes.mode;
  status.st_nlink = attributes.links;
  status.st_uid = attributes.uid;
  status.st_gid = attributes.gid;
  status.st_rdev = S_ISCHR(attributes.mode) || S_ISBLK(attributes.mode) ? attributes.device : 0;
  status.st_size = static_cast<off_t>(attributes.size);
  status.st_blocks = static_cast<blkcnt_t>(attributes.blocks);
  if (attributes.is_file()) status.st_blksize = tuning::view_block_size;
  status.st_atim = attributes.accessed.to_timespec();
  status.st_mtim = attributes.modified.to_timespec();
  status.st_ctim = attributes.changed.to_timespec();
  return status;
}

double timeout_for(const InodeInfo& inode) { return inode.is_direct ? 0 : unlimited_cache_timeout; }

// Tells the kernel the size of a direct file, which may have grown on the target. With a writeback cache, the
// kernel ignores the size in a reply. But it extends the file if a notification stores zero bytes at the new
// end.
void notify_size(fuse_session* session, const InodeInfo& inode) {
  fuse_bufvec nothing{.count = 1};
  if (inode.is_direct)
    fuse_lowlevel_notify_store(session, inode.id, static_cast<off_t>(inode.attributes.size), &nothing, {});
}

}  // namespace

fuse_entry_param Server::pinned_entry_for(const InodeInfo& inode) {
  std::optional<Attributes> substitute;
  try {
    substitute = unmapped_ids.substitute_for(inode);
  } catch (const std::exception&) {
    workspace.unpin(inode.id, 1);
    throw;
  }
  notify_size(session, inode);
  return {.ino = inode.id,
          .attr = status_of(substitute.value_or(inode.attributes)),
          .attr_timeout = substitute && can_discard_reply ? 0 : timeout_for(inode),
          .entry_timeout = timeout_for(inode)};
}

fuse_entry_param Server::entry_for(const InodeInfo& inode) {
  if (!workspace.pin(inode.id)) throw IoError(ENOENT, "find", "an entry that was removed");
  return pinned_entry_for(inode);
}

void Server::reply_entry(fuse_req_t request, const fuse_entry_param& entry) {
  if (fuse_reply_entry(request, &entry) != 0) workspace.unpin(entry.ino, 1);
}

void Server::reply_attributes(fuse_req_t request, const InodeInfo& inode) const {
  notify_size(session, inode);
  const std::optional<Attributes> substitute = unmapped_ids.substitute_for(inode);
  const struct stat status = status_of(substitute.value_or(inode.attributes));
  fuse_reply_attr(request, &status, substitute && can_discard_reply ? 0 : timeout_for(inode));
}

// Substitute attributes are never cached, so each stat comes here. The kernel passes the reply on to the job
// even if it has been invalidated, but then keeps the substitutes for its own checks.
void Server::reply_status(fuse_req_t request, const InodeInfo& inode) {
  if (!can_discard_reply || !unmapped_ids.substitute_for(inode) ||
      unmapped_ids.take_pending_update(inode.id)) {
    reply_attributes(request, inode);
    return;
  }
  notify_size(session, inode);
  invalidate_attributes(inode.id);
  const struct stat status = status_of(inode.attributes);
  fuse_reply_attr(request, &status, 0);
}

void Server::invalidate_attributes(InodeId id) const { fuse_lowlevel_notify_inval_inode(session, id, -1, 0); }

void Server::clear_set_id(fuse_req_t request, InodeId id) const {
  const Attributes attributes = workspace.stat(id).attributes;
  const uint32_t bits = set_id_bits_to_clear(request, attributes);
  if (bits == 0) return;
  workspace.set_attributes(id, {.permissions = attributes.permissions() & ~bits});
  invalidate_attributes(id);
}

int errno_for(const std::exception& error) {
  const auto* io_error = dynamic_cast<const IoError*>(&error);
  return io_error != nullptr ? io_error->code() : EIO;
}

void reply_failure(fuse_req_t request, const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    // The tree may be half changed, so the job must not continue.
    if (const auto& lost = Server::of(request).events.lost) lost("out of memory");
    fuse_reply_err(request, ENOMEM);
    return;
  }
  log::at(errno_for(error) == EIO ? log::Level::warning : log::Level::trace, "{}", error.what());
  fuse_reply_err(request, errno_for(error));
}

NewInode new_inode_for(fuse_req_t request, uint32_t mode) {
  const fuse_ctx& caller = *fuse_req_ctx(request);
  return {.mode = mode, .umask = caller.umask, .uid = caller.uid, .gid = caller.gid};
}

}  // namespace canny::view
