// The handlers for FUSE requests that open, read, write and close regular files.
#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "stagers/view/caller.hpp"
#include "stagers/view/server.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/process.hpp"
#include "txn/storage/handle.hpp"

namespace canny::view {
namespace {

const FileHandle& handle_of(const fuse_file_info* info) { return HandleTable<FileHandle>::of(info); }

Access access_of(int flags) {
  if ((flags & O_ACCMODE) == O_RDONLY) return Access::read;
  return (flags & O_APPEND) != 0 ? Access::append : Access::write;
}

// Stores the open file in the handle table, and fills in `info` for the reply.
void add_file_handle(Server& server, OpenFile file, fuse_file_info* info) {
  const bool is_direct = file.direct() != nullptr;
  const bool writes = access_of(info->flags) != Access::read && !is_direct;
  if (writes) {
    const MutexLock lock(server.mutex);
    InodeWriteState& state = server.write_states[file.id()];
    ++state.handles;
    state.is_changed_since_close = true;
  }
  info->direct_io = is_direct;
  info->keep_cache = !is_direct;
  FileHandle handle{std::move(file), writes, (info->flags & O_ACCMODE) != O_WRONLY};
  if (!writes && !is_direct && !PageCache::is_own_open(info->flags))
    handle.reads = std::make_unique<SequentialReads>();
  info->fh = server.files.add(std::move(handle));
}

void close_file_handle(Server& server, uint64_t number) {
  std::unique_ptr<FileHandle> handle = server.files.take(number);
  const InodeId inode = handle->file.id();
  if (handle->reads && handle->reads->has_advised()) {
    server.page_cache->drop_later(inode, server.workspace.path_of(inode), {0, INT64_MAX});
    server.page_cache->close_later(inode);
  }
  if (!handle->writes) return;
  MutexLock lock(server.mutex);
  const InodeWriteState last = server.write_states[inode];
  if (--server.write_states[inode].handles > 0) return;
  server.write_states.erase(inode);
  lock.unlock();
  handle.reset();
  if (last.is_dropping) server.page_cache->close_later(inode);
  // After a close the kernel asks for st_blocks again by itself. That is not enough in two cases: a memory
  // mapping can write after the close, and an empty file has reported one block while it was open.
  if (last.is_changed_since_close || !last.has_data) server.invalidate_attributes(inode);
}

void create(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode, fuse_file_info* info) {
  handle_request(request, [&](Server& server) {
    const Access access = (info->flags & O_TRUNC) != 0 ? Access::write : access_of(info->flags);
    OpenFile file = server.workspace.create(parent, name, new_inode_for(request, S_IFREG | mode), access);
    const fuse_entry_param entry = server.entry_for(server.workspace.stat(file.id()));
    add_file_handle(server, std::move(file), info);
    if (fuse_reply_create(request, &entry, info) == 0) return;
    close_file_handle(server, info->fh);
    server.workspace.unpin(entry.ino, 1);
  });
}

void open(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info) {
  handle_request(request, [&](Server& server) {
    const Access access = access_of(info->flags);
    const bool reads = (info->flags & O_ACCMODE) != O_WRONLY;
    if (access != Access::read) server.unmapped_ids.require_access(inode, W_OK | (reads ? R_OK : 0));
    if (access != Access::read) server.workspace.revalidate(inode, access);
    const bool had_no_blocks = access != Access::read && server.workspace.stat(inode).attributes.blocks == 0;
    const bool is_own = PageCache::is_own_open(info->flags);
    add_file_handle(server,
                    is_own ? server.workspace.open_again(inode) : server.workspace.open(inode, access), info);
    if (had_no_blocks) server.invalidate_attributes(inode);
    if (fuse_reply_open(request, info) != 0) close_file_handle(server, info->fh);
  });
}

void follow_reader(Server& server, InodeId inode, const SequentialReads::Advice& advice) {
  if (advice.drop.length > 0)
    server.page_cache->drop_later(inode, server.workspace.path_of(inode), advice.drop);
  for (const Extent extent : advice.read_ahead)
    server.page_cache->read_later(inode, server.workspace.path_of(inode), extent);
}

void read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset, fuse_file_info* info) {
  handle_request(request, [&](Server& server) {
    if (const auto& reads = handle_of(info).reads)
      follow_reader(server, inode, reads->note_read({static_cast<uint64_t>(offset), size}));
    thread_local std::vector<char> buffer;
    if (buffer.size() < size) buffer.resize(size);
    // The kernel also reads through a write-only handle, to fill the rest of a page. The job does not see
    // those bytes.
    if (handle_of(info).may_read && handle_of(info).writes) handle_of(info).file.note_read();
    const size_t count =
        handle_of(info).file.read(static_cast<uint64_t>(offset), std::span(buffer).first(size));
    fuse_reply_buf(request, buffer.data(), count);
  });
}

// Records a write request. `error` is its errno, or 0 if it succeeded.
void note_write(Server& server, InodeId inode, const fuse_file_info& info, int error) {
  MutexLock lock(server.mutex);
  // For a write from the page cache, the job's own write(2) has already succeeded, and the job may ignore the
  // result of close(2). So View::flush() must report the error.
  if (error != 0 && info.writepage) server.lost_writes.try_emplace(inode, error);
  const auto found = server.write_states.find(inode);
  if (found == server.write_states.end()) return;
  found->second.is_changed_since_close = true;
  // Most files get a single write request, during their close, and then the kernel asks for st_blocks by
  // itself. So only later writes need to invalidate the attributes.
  const bool is_later_write = found->second.has_data;
  found->second.has_data = true;
  lock.unlock();
  if (is_later_write) server.invalidate_attributes(inode);
}

// Drops the older pages of a file that is being written sequentially. Otherwise a long file would fill the
// job's memory with pages that scratch or the target also holds.
void drop_behind(Server& server, InodeId inode, Extent written) {
  constexpr uint64_t stride = tuning::drop_behind_step;
  constexpr uint64_t kept = tuning::drop_behind_kept_bytes;
  MutexLock lock(server.mutex);
  const auto found = server.write_states.find(inode);
  if (found == server.write_states.end()) return;
  Extent& range = found->second.sequential_range;
  // Writes that several threads handle at the same time can finish slightly out of order.
  const bool is_sequential = written.offset + stride >= range.end() && written.offset <= range.end() + stride;
  range = is_sequential ? Extent{range.offset, std::max(range.end(), written.end()) - range.offset} : written;
  if (range.length < kept + stride) return;
  const Extent behind{range.offset, range.length - kept};
  range = {behind.end(), kept};
  found->second.is_dropping = true;
  lock.unlock();
  server.page_cache->drop_later(inode, server.workspace.path_of(inode), behind);
}

void write(fuse_req_t request, fuse_ino_t inode, const char* bytes, size_t size, off_t offset,
           fuse_file_info* info) {
  handle_request(request, [&](Server& server) {
    const FileHandle& handle = handle_of(info);
    try {
      // The bits go first, so that no checkpoint can publish the new bytes with them. For a direct file the
      // target clears them itself, unless canny writes as root.
      if (Connection::clears_set_id() && (handle.writes || has_dropped_root(request)))
        server.clear_set_id(request, inode);
      handle.file.write(static_cast<uint64_t>(offset), {bytes, size});
    } catch (const std::exception& error) {
      note_write(server, inode, *info, errno_for(error));
      throw;
    }
    note_write(server, inode, *info, 0);
    if (handle.writes) drop_behind(server, inode, {static_cast<uint64_t>(offset), size});
    fuse_reply_write(request, size);
  });
}

void flush(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info) {
  handle_request(request, [&](Server& server) {
    const FileHandle& handle = handle_of(info);
    server.locks.release_records(inode, info->lock_owner);
    if (const File* direct = handle.file.direct()) {
      before_blocking();
      direct->flush();
    }
    if (handle.writes) {
      MutexLock lock(server.mutex);
      InodeWriteState& state = server.write_states.at(inode);
      const InodeWriteState before = state;
      state.is_changed_since_close = false;
      lock.unlock();
      // Each child process that inherited a log file closes it too. Such a close must not make the log the
      // file that was closed last, which the commit publishes last.
      if (before.is_changed_since_close) handle.file.note_close();
      if (before.has_data && server.events.file_finished) {
        server.events.file_finished(server.workspace.path_of(inode), fuse_req_ctx(request)->pid);
      }
    }
    fuse_reply_err(request, 0);
  });
}

void release(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* info) {
  handle_request(request, [&](Server& server) {
    server.locks.release_for_handle(handle_of(info).file);
    close_file_handle(server, info->fh);
    fuse_reply_err(request, 0);
  });
}

// fsync reaches storage only for a direct file. All other output becomes durable at the commit.
void sync(fuse_req_t request, fuse_ino_t inode, int /*data_only*/, fuse_file_info* info) {
  handle_request(request, [&](Server& server) {
    server.invalidate_attributes(inode);
    if (const File* direct = handle_of(info).file.direct()) {
      before_blocking();
      direct->sync();
    }
    fuse_reply_err(request, 0);
  });
}

void allocate(fuse_req_t request, fuse_ino_t inode, int mode, off_t offset, off_t length,
              fuse_file_info* info) {
  handle_request(request, [&](Server& server) {
    constexpr int erases = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;
    if ((mode & ~(erases | FALLOC_FL_KEEP_SIZE)) != 0) throw IoError(EOPNOTSUPP, "allocate", "room");
    const Extent extent{static_cast<uint64_t>(offset), static_cast<uint64_t>(length)};
    if ((mode & erases) != 0) handle_of(info).file.punch(extent.offset, extent.length);
    if ((mode & FALLOC_FL_KEEP_SIZE) == 0) server.workspace.grow(inode, extent.end());
    fuse_reply_err(request, 0);
  });
}

#ifdef CANNY_FUSE_HAS_LSEEK
void seek(fuse_req_t request, fuse_ino_t inode, off_t offset, int whence, fuse_file_info* info) {
  handle_request(request, [&](Server& server) {
    // The kernel sends this request without writing back its dirty pages first. Those pages must not be
    // reported as a hole.
    MutexLock lock(server.mutex);
    const bool may_be_dirty = server.write_states.contains(inode);
    lock.unlock();
    if (may_be_dirty) server.page_cache->write_back({inode});
    const auto found =
        offset < 0 ? std::nullopt : handle_of(info).file.seek(static_cast<uint64_t>(offset), whence);
    if (found) {
      fuse_reply_lseek(request, static_cast<off_t>(*found));
    } else {
      fuse_reply_err(request, ENXIO);
    }
  });
}
#endif

}  // namespace

void add_file_operations(fuse_lowlevel_ops& operations) {
  operations.create = create;
  operations.open = open;
  operations.read = read;
  operations.write = write;
  operations.flush = flush;
  operations.release = release;
  operations.fsync = sync;
  operations.fallocate = allocate;
#ifdef CANNY_FUSE_HAS_LSEEK
  operations.lseek = seek;
#endif
}

}  // namespace canny::view
