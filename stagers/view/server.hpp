// What the view's request handlers share. Any serving thread may call.
#pragma once

#include <atomic>
#include <map>
#include <unordered_map>

#include "stagers/view/connection.hpp"
#include "stagers/view/locks.hpp"
#include "stagers/view/page_cache.hpp"
#include "stagers/view/view.hpp"
#include "txn/storage/handle.hpp"

namespace canny::view {

struct FileHandle {
  OpenFile file;
  bool writes = false;
  bool may_read = false;
};

struct DirectoryHandle {
  std::vector<NamedInode> entries;  // as of the first read, so that an offset keeps its meaning
};

// Owns the handles that the kernel holds, by their addresses. It does not release them all before it goes.
template <class Handle>
class Handles {
 public:
  uint64_t add(Handle handle) {
    auto owned = std::make_unique<Handle>(std::move(handle));
    const auto number = reinterpret_cast<uint64_t>(owned.get());
    const std::lock_guard lock(mutex_);
    all_.emplace(number, std::move(owned));
    return number;
  }
  static Handle& of(const fuse_file_info* info) { return *reinterpret_cast<Handle*>(info->fh); }
  std::unique_ptr<Handle> take(uint64_t number) {
    const std::lock_guard lock(mutex_);
    return std::move(all_.extract(number).mapped());
  }
  // Once nothing is being served.
  void clear() { all_.clear(); }

 private:
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::unique_ptr<Handle>> all_;
};

// Of a file that is open for writing. The kernel may write its pages through any of its handles.
struct Writing {
  size_t handles = 0;
  bool has_data = false;
  bool is_news = true;  // opened or written since it was last closed
  Extent stream;        // written in order, and still in the kernel's cache
  bool is_dropping = false;
};

struct Server : Immovable {
  Server(Workspace& served, ViewEvents handlers) : workspace(served), events(std::move(handlers)) {}

  static Server& of(fuse_req_t request) { return *static_cast<Server*>(fuse_req_userdata(request)); }

  // For a reply that gives the kernel a reference to the node, which this pins.
  fuse_entry_param entry_for(const InodeInfo& inode);
  void reply_entry(fuse_req_t request, const InodeInfo& inode);
  void reply_attributes(fuse_req_t request, const InodeInfo& inode) const;
  // Has the kernel ask for the node's attributes again. It never waits.
  void forget_attributes(InodeId id) const;
  void clear_set_id(InodeId id) const;

  Workspace& workspace;
  const ViewEvents events;
  fuse_session* session = nullptr;
  std::atomic<bool> is_stopping = false;
  Handles<FileHandle> files;
  Handles<DirectoryHandle> directories;
  Locks locks;

  std::optional<PageCache> page_cache;

  std::mutex mutex;  // guards the rest
  std::unordered_map<InodeId, Writing> writing;
  std::map<InodeId, int> lost_writes;  // with their errnos
};

int errno_for(const std::exception& error);
void reply_failure(fuse_req_t request, const std::exception& error);

// Runs a handler, which replies last of all, or replies with the error that it throws.
template <class Handler>
void answer(fuse_req_t request, const Handler& handler) {
  try {
    handler(Server::of(request));
  } catch (const std::exception& error) {
    reply_failure(request, error);
  }
}

NewInode new_inode_for(fuse_req_t request, uint32_t mode);

void add_name_operations(fuse_lowlevel_ops& operations);
void add_attribute_operations(fuse_lowlevel_ops& operations);
void add_file_operations(fuse_lowlevel_ops& operations);
void add_lock_operations(fuse_lowlevel_ops& operations);

// Nothing changes behind the kernel's back, so it may remember all for as long as it likes.
constexpr double for_ever = 1e8;

}  // namespace canny::view
