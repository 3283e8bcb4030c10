#include "stagers/view/locks.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <cerrno>
#include <functional>
#include <string>
#include <utility>

#include "stagers/view/server.hpp"
#include "txn/api/tuning_stagers.hpp"
#include "txn/base/error.hpp"
#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"
#include "txn/storage/handle.hpp"

namespace canny::view {
namespace {

// Opens the same file again. Unlike a descriptor from dup(2), the result has locks of its own.
Descriptor reopen(int fd) {
  const std::string path = "/proc/self/fd/" + std::to_string(fd);
  for (const int access : {O_RDWR, O_RDONLY, O_WRONLY}) {
    if (Descriptor opened{::open(path.c_str(), access | O_CLOEXEC)}) return opened;
  }
  throw IoError(ENOLCK, "lock", "a file");
}

// Polls for the lock instead of blocking, so that a signal to the calling process can end the wait.
void take_lock(fuse_req_t request, fuse_file_info* info, FileLocks::Kind kind, bool waits,
               const std::function<int(int)>& try_once) {
  handle_request(request, [&](Server& server) {
    const OpenFile& file = HandleTable<FileHandle>::of(info).file;
    if (file.direct() != nullptr) before_blocking();
    Backoff backoff(tuning::file_lock_first_delay, tuning::file_lock_max_delay);
    while (try_once(server.locks.descriptor_for(file, kind, info->lock_owner)->get()) != 0) {
      if (!waits || (errno != EAGAIN && errno != EACCES)) throw IoError(errno, "lock", "a file");
      if (fuse_req_interrupted(request) != 0 || server.is_stopping) throw IoError(EINTR, "lock", "a file");
      before_blocking();
      backoff.sleep();
    }
    fuse_reply_err(request, 0);
  });
}

void set_record_lock(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* info, struct flock* lock,
                     int waits) {
  lock->l_pid = 0;
  take_lock(request, info, FileLocks::Kind::record, waits != 0,
            [&](int fd) { return ::fcntl(fd, F_OFD_SETLK, lock); });
}

void set_whole_file_lock(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* info, int how) {
  take_lock(request, info, FileLocks::Kind::whole_file, (how & LOCK_NB) == 0,
            [&](int fd) { return ::flock(fd, how | LOCK_NB); });
}

void test_record_lock(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* info, struct flock* lock) {
  handle_request(request, [&](Server& server) {
    const auto own = server.locks.descriptor_for(HandleTable<FileHandle>::of(info).file,
                                                 FileLocks::Kind::record, info->lock_owner);
    lock->l_pid = 0;
    if (::fcntl(own->get(), F_OFD_GETLK, lock) != 0) throw IoError(errno, "lock", "a file");
    lock->l_pid = 0;
    fuse_reply_lock(request, lock);
  });
}

}  // namespace

std::shared_ptr<const Descriptor> FileLocks::descriptor_for(const OpenFile& file, Kind kind, uint64_t owner) {
  const MutexLock lock(mutex_);
  auto& owners = owners_[file.id()];
  if (const auto known = owners.find({kind, owner}); known != owners.end()) return known->second.descriptor;
  Descriptor opened;
  if (file.direct() != nullptr) {
    opened = reopen(file.direct()->fd());
  } else if (owners.empty()) {
    opened = Descriptor(::memfd_create("canny locks", MFD_CLOEXEC));
  } else {
    opened = reopen(owners.begin()->second.descriptor->get());
  }
  if (!opened) throw IoError(ENOLCK, "lock", "a file");
  auto descriptor = std::make_shared<const Descriptor>(std::move(opened));
  owners[{kind, owner}] = {descriptor, &file};
  return descriptor;
}

void FileLocks::release_records(InodeId inode, uint64_t owner) {
  const MutexLock lock(mutex_);
  const auto found = owners_.find(inode);
  if (found == owners_.end()) return;
  found->second.erase({Kind::record, owner});
  if (found->second.empty()) owners_.erase(found);
}

void FileLocks::release_for_handle(const OpenFile& file) {
  const MutexLock lock(mutex_);
  const auto found = owners_.find(file.id());
  if (found == owners_.end()) return;
  std::erase_if(found->second, [&](const auto& owner) { return owner.second.first_handle == &file; });
  if (found->second.empty()) owners_.erase(found);
}

void add_lock_operations(fuse_lowlevel_ops& operations) {
  operations.setlk = set_record_lock;
  operations.getlk = test_record_lock;
  operations.flock = set_whole_file_lock;
}

}  // namespace canny::view
