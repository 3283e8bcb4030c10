// The requests on open files.
#include <fcntl.h>

#include <cerrno>

#include "stagers/view/server.hpp"
#include "txn/base/error.hpp"
#include "txn/base/process.hpp"
#include "txn/storage/handle.hpp"

namespace canny::view {
namespace {

const FileHandle& handle_of(const fuse_file_info* info) { return Handles<FileHandle>::of(info); }

Access access_of(int flags) {
  if ((flags & O_ACCMODE) == O_RDONLY) return Access::read;
  return (flags & O_APPEND) != 0 ? Access::append : Access::write;
}

void keep_open(Server& server, OpenFile file, fuse_file_info* info) {
  const bool is_direct = file.direct() != nullptr;
  const bool writes = access_of(info->flags) != Access::read && !is_direct;
  if (writes) {
    const std::lock_guard lock(server.mutex);
    Writing& writing = server.writing[file.id()];
    ++writing.handles;
    writing.is_news = true;
  }
  info->direct_io = is_direct;
  info->keep_cache = !is_direct;
  // The close of a reader tells us nothing, unless it releases locks.
  info->noflush = !writes && !server.workspace.has_direct_files();
  info->fh = server.files.add({std::move(file), writes, (info->flags & O_ACCMODE) != O_WRONLY});
}

void let_go(Server& server, uint64_t number) {
  std::unique_ptr<FileHandle> handle = server.files.take(number);
  if (!handle->writes) return;
  const InodeId inode = handle->file.id();
  std::unique_lock lock(server.mutex);
  const Writing last = server.writing[inode];
  if (--server.writing[inode].handles > 0) return;
  server.writing.erase(inode);
  lock.unlock();
  handle.reset();
  if (last.is_dropping) server.page_cache->stop_dropping(inode);
  // A close has the kernel ask for st_blocks, but a mapping outlasts it, and an empty file has shown one
  // block.
  if (last.is_news || !last.has_data) server.forget_attributes(inode);
}

void create(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode, fuse_file_info* info) {
  answer(request, [&](Server& server) {
    const Access access = (info->flags & O_TRUNC) != 0 ? Access::write : access_of(info->flags);
    OpenFile file = server.workspace.create(parent, name, new_inode_for(request, S_IFREG | mode), access);
    const fuse_entry_param entry = server.entry_for(server.workspace.stat(file.id()));
    keep_open(server, std::move(file), info);
    if (fuse_reply_create(request, &entry, info) == 0) return;
    let_go(server, info->fh);
    server.workspace.unpin(entry.ino, 1);
  });
}

void open(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info) {
  answer(request, [&](Server& server) {
    const Access access = access_of(info->flags);
    if (access != Access::read) server.workspace.revalidate(inode, access);
    const bool had_no_blocks = access != Access::read && server.workspace.stat(inode).attributes.blocks == 0;
    keep_open(server, server.workspace.open(inode, access), info);
    if (had_no_blocks) server.forget_attributes(inode);
    if (fuse_reply_open(request, info) != 0) let_go(server, info->fh);
  });
}

void read(fuse_req_t request, fuse_ino_t /*inode*/, size_t size, off_t offset, fuse_file_info* info) {
  answer(request, [&](Server& /*server*/) {
    thread_local std::vector<char> buffer;
    if (buffer.size() < size) buffer.resize(size);
    // Through a descriptor that is only for writing, the kernel reads the rest of a page for itself.
    if (handle_of(info).may_read && handle_of(info).writes) handle_of(info).file.note_read();
    const size_t count =
        handle_of(info).file.read(static_cast<uint64_t>(offset), std::span(buffer).first(size));
    fuse_reply_buf(request, buffer.data(), count);
  });
}

void note_write(Server& server, InodeId inode, const fuse_file_info& info, int error) {
  std::unique_lock lock(server.mutex);
  // The job's own write has long since succeeded, and it may never look at what close says.
  if (error != 0 && info.writepage) server.lost_writes.try_emplace(inode, error);
  const auto found = server.writing.find(inode);
  if (found == server.writing.end()) return;
  found->second.is_news = true;
  // Most files get one write, from their close, after which the kernel asks for st_blocks by itself.
  const bool is_second = std::exchange(found->second.has_data, true);
  lock.unlock();
  if (is_second) server.forget_attributes(inode);
}

// A long stream would fill the job's memory with pages that scratch or the target holds too.
void drop_behind(Server& server, InodeId inode, Extent written) {
  constexpr uint64_t stride = 16 * mib;
  constexpr uint64_t kept = 32 * mib;
  std::unique_lock lock(server.mutex);
  const auto found = server.writing.find(inode);
  if (found == server.writing.end()) return;
  Extent& stream = found->second.stream;
  // Writes that are served at once may end a little out of order.
  const bool goes_on = written.offset + stride >= stream.end() && written.offset <= stream.end() + stride;
  stream = goes_on ? Extent{stream.offset, std::max(stream.end(), written.end()) - stream.offset} : written;
  if (stream.length < kept + stride) return;
  const Extent behind{stream.offset, stream.length - kept};
  stream = {behind.end(), kept};
  found->second.is_dropping = true;
  lock.unlock();
  server.page_cache->drop_later(inode, server.workspace.path_of(inode), behind);
}

void write(fuse_req_t request, fuse_ino_t inode, const char* bytes, size_t size, off_t offset,
           fuse_file_info* info) {
  answer(request, [&](Server& server) {
    const FileHandle& handle = handle_of(info);
    try {
      handle.file.write(static_cast<uint64_t>(offset), {bytes, size});
    } catch (const std::exception& error) {
      note_write(server, inode, *info, errno_for(error));
      throw;
    }
    note_write(server, inode, *info, 0);
    if (Connection::clears_set_id() && handle.writes) server.clear_set_id(inode);

    if (handle.writes) drop_behind(server, inode, {static_cast<uint64_t>(offset), size});
    fuse_reply_write(request, size);
  });
}

void flush(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info) {
  answer(request, [&](Server& server) {
    const FileHandle& handle = handle_of(info);
    server.locks.release_records(inode, info->lock_owner);
    if (const File* direct = handle.file.direct()) {
      before_blocking();
      direct->flush();
    }
    if (handle.writes) {
      std::unique_lock lock(server.mutex);
      Writing& writing = server.writing.at(inode);
      const Writing before = writing;
      writing.is_news = false;
      lock.unlock();
      // Each child that inherited a log closes it too, and that must not make it the file closed last.
      if (before.is_news) handle.file.note_close();
      if (before.has_data && server.events.file_finished) {
        server.events.file_finished(server.workspace.path_of(inode), fuse_req_ctx(request)->pid);
      }
    }
    fuse_reply_err(request, 0);
  });
}

void release(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* info) {
  answer(request, [&](Server& server) {
    server.locks.release_taken_through(handle_of(info).file);
    let_go(server, info->fh);
    fuse_reply_err(request, 0);
  });
}

// It is the commit that makes output durable.
void sync(fuse_req_t request, fuse_ino_t inode, int /*data_only*/, fuse_file_info* info) {
  answer(request, [&](Server& server) {
    server.forget_attributes(inode);
    if (const File* direct = handle_of(info).file.direct()) {
      before_blocking();
      direct->sync();
    }
    fuse_reply_err(request, 0);
  });
}

void allocate(fuse_req_t request, fuse_ino_t inode, int mode, off_t offset, off_t length,
              fuse_file_info* info) {
  answer(request, [&](Server& server) {
    constexpr int erases = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;
    if ((mode & ~(erases | FALLOC_FL_KEEP_SIZE)) != 0) throw IoError(EOPNOTSUPP, "allocate", "room");
    const Extent extent{static_cast<uint64_t>(offset), static_cast<uint64_t>(length)};
    if ((mode & erases) != 0) handle_of(info).file.punch(extent.offset, extent.length);
    if ((mode & FALLOC_FL_KEEP_SIZE) == 0) server.workspace.grow(inode, extent.end());
    fuse_reply_err(request, 0);
  });
}

void seek(fuse_req_t request, fuse_ino_t inode, off_t offset, int whence, fuse_file_info* info) {
  answer(request, [&](Server& server) {
    // The kernel asks without sending its dirty pages first, and they must not be taken for a hole.
    std::unique_lock lock(server.mutex);
    const bool may_be_dirty = server.writing.contains(inode);
    lock.unlock();
    if (may_be_dirty) server.page_cache->write_back({inode});
    const auto found =
        offset < 0 ? std::nullopt : handle_of(info).file.seek(static_cast<uint64_t>(offset), whence);
    found ? fuse_reply_lseek(request, static_cast<off_t>(*found)) : fuse_reply_err(request, ENXIO);
  });
}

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
  operations.lseek = seek;
}

}  // namespace canny::view
