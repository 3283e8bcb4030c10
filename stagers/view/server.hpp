// The state and the helper functions that the view's request handlers share. The handlers are in the files
// *_operations.cpp and locks.cpp. Any serving thread may call the functions in this header.
#pragma once

#include <atomic>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "stagers/view/connection.hpp"
#include "stagers/view/locks.hpp"
#include "stagers/view/page_cache.hpp"
#include "stagers/view/sequential_reads.hpp"
#include "stagers/view/unmapped_ids.hpp"
#include "stagers/view/view.hpp"
#include "txn/base/mutex.hpp"
#include "txn/storage/handle.hpp"

namespace canny::view {

struct FileHandle {
  OpenFile file;
  bool writes = false;                     // The file is open for writing, and is not a direct file.
  bool may_read = false;                   // The job did not open the file with O_WRONLY.
  std::unique_ptr<SequentialReads> reads;  // Only the job's read-only handles have this.
};

struct DirectoryHandle {
  // The listing is taken at the first read, so that an offset keeps its meaning while the directory changes.
  std::vector<NamedInode> entries;
};

// Owns the handles that the kernel holds. A handle's number is its address, so finding it needs no lock. The
// table exists because the kernel does not release every handle before the connection ends.
template <class Handle>
class HandleTable {
 public:
  uint64_t add(Handle handle) {
    auto owned = std::make_unique<Handle>(std::move(handle));
    const auto number = reinterpret_cast<uint64_t>(owned.get());
    const MutexLock lock(mutex_);
    handles_.emplace(number, std::move(owned));
    return number;
  }
  static Handle& of(const fuse_file_info* info) { return *reinterpret_cast<Handle*>(info->fh); }
  std::unique_ptr<Handle> take(uint64_t number) {
    const MutexLock lock(mutex_);
    return std::move(handles_.extract(number).mapped());
  }
  // Closes all handles. Call it only after the serving threads have stopped.
  void clear() {
    const MutexLock lock(mutex_);
    handles_.clear();
  }

 private:
  Mutex mutex_;
  std::unordered_map<uint64_t, std::unique_ptr<Handle>> handles_ GUARDED_BY(mutex_);
};

// The state of a file that is open for writing. It belongs to the inode, because the kernel may write the
// file's pages through any of its handles.
struct InodeWriteState {
  size_t handles = 0;                  // The number of handles that are open for writing.
  bool has_data = false;               // At least one write request has arrived.
  bool is_changed_since_close = true;  // The file was opened or written after its latest close(2).
  Extent sequential_range;   // The range that was written sequentially and is still in the page cache.
  bool is_dropping = false;  // PageCache::drop_later() has been called for the file.
};

// The state of the FUSE server for one view. A FUSE node id is the same number as the Workspace's InodeId.
struct Server : Immovable {
  Server(Workspace& served, ViewEvents handlers, const NamespaceIds& ids)
      : workspace(served), events(std::move(handlers)), unmapped_ids(served, ids) {}

  static Server& of(fuse_req_t request) { return *static_cast<Server*>(fuse_req_userdata(request)); }

  // Builds the entry for a reply that gives the kernel a reference to the inode. It pins the inode until the
  // kernel forgets that reference.
  fuse_entry_param entry_for(const InodeInfo& inode);
  // This does the same for an inode that the caller has already pinned.
  fuse_entry_param pinned_entry_for(const InodeInfo& inode);
  void reply_entry(fuse_req_t request, const fuse_entry_param& entry);
  // Replies with attributes that the kernel keeps for the inode.
  void reply_attributes(fuse_req_t request, const InodeInfo& inode) const;
  // Replies to a getattr request, whose result the job may see through stat.
  void reply_status(fuse_req_t request, const InodeInfo& inode);
  // Makes the kernel ask for the inode's attributes again. This function never waits.
  void invalidate_attributes(InodeId id) const;
  // Clears the setuid and setgid bits, as a file system does when an unprivileged process changes a file.
  void clear_set_id(fuse_req_t request, InodeId id) const;

  Workspace& workspace;
  const ViewEvents events;
  UnmappedIds unmapped_ids;
  fuse_session* session = nullptr;
  // The kernel does not keep the attributes in a reply if invalidate_attributes() came after the request.
  std::atomic<bool> can_discard_reply = false;
  std::atomic<bool> is_stopping = false;
  HandleTable<FileHandle> files;
  HandleTable<DirectoryHandle> directories;
  FileLocks locks;

  std::optional<PageCache> page_cache;

  Mutex mutex;
  std::unordered_map<InodeId, InodeWriteState> write_states GUARDED_BY(mutex);
  // For each file with a failed write from the page cache, this holds the errno of the first failure.
  std::map<InodeId, int> lost_writes GUARDED_BY(mutex);
};

// Returns the errno of an IoError, and EIO for any other exception.
int errno_for(const std::exception& error);
void reply_failure(fuse_req_t request, const std::exception& error);

// Runs a handler. If the handler throws, this function replies with the error. So the handler must not throw
// after it has sent its own reply.
template <class Handler>
void handle_request(fuse_req_t request, const Handler& handler) {
  try {
    handler(Server::of(request));
  } catch (const std::exception& error) {
    reply_failure(request, error);
  }
}

// Describes a new inode with the umask, user and group of the process that made the request.
NewInode new_inode_for(fuse_req_t request, uint32_t mode);

void add_name_operations(fuse_lowlevel_ops& operations);
void add_attribute_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);
void add_lock_operations(fuse_lowlevel_ops& operations);

// The timeout, in seconds, for the kernel's cache of names and attributes. Except for direct files, nothing
// changes without the kernel's knowledge, so the cache never needs to expire.
constexpr double unlimited_cache_timeout = 1e8;

}  // namespace canny::view
