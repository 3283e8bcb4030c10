#include "stagers/view/locks.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <cerrno>
#include <functional>
#include <string>
#include <utility>

#include "stagers/view/server.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"
#include "txn/storage/handle.hpp"

namespace canny::view {
namespace {

// Polls for the lock instead of blocking, so that a signal to the calling process can end the wait.
void take_lock(fuse_req_t request, fuse_file_info* info, FileLocks::Kind kind, bool waits,
               const std::function<int(const LockHandle&)>& try_once) {
  handle_request(request, [&](Server& server) {
    const OpenFile& file = HandleTable<FileHandle>::of(info).file;
    if (file.direct() != nullptr) before_blocking();
    Backoff backoff(tuning::file_lock_first_delay, tuning::file_lock_max_delay);
    while (const int error = try_once(*server.locks.handle_for(file, kind, info->lock_owner))) {
      if (!waits || (error != EAGAIN && error != EACCES)) throw IoError(error, "lock", "a file");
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
            [&](const LockHandle& handle) { return handle.lock_range(F_OFD_SETLK, *lock); });
}

void set_whole_file_lock(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* info, int how) {
  take_lock(request, info, FileLocks::Kind::whole_file, (how & LOCK_NB) == 0,
            [&](const LockHandle& handle) { return handle.lock_file(how | LOCK_NB); });
}

void test_record_lock(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* info, struct flock* lock) {
  handle_request(request, [&](Server& server) {
    const auto own = server.locks.handle_for(HandleTable<FileHandle>::of(info).file, FileLocks::Kind::record,
                                             info->lock_owner);
    lock->l_pid = 0;
    if (const int error = own->lock_range(F_OFD_GETLK, *lock)) throw IoError(error, "lock", "a file");
    lock->l_pid = 0;
    fuse_reply_lock(request, lock);
  });
}

}  // namespace

LockHandle::LockHandle(const File* direct, const LockHandle* other)
    : role_(direct != nullptr ? activity::CallRole::heartbeat : activity::CallRole::local) {
  const activity::CallRoleScope scope(role_);
  if (direct != nullptr) {
    file_ = direct->reopen_for_locking();
  } else if (other != nullptr) {
    file_ = other->file_->reopen_for_locking();
  } else {
    const int memfd = ::memfd_create("canny locks", MFD_CLOEXEC);
    if (memfd < 0) throw IoError(ENOLCK, "lock", "a file");
    file_.emplace(Storage::real(), memfd, "a file");
  }
}

LockHandle::~LockHandle() {
  const activity::CallRoleScope scope(role_);
  file_.reset();
}

int LockHandle::lock_range(int command, struct flock& range) const {
  const activity::CallRoleScope scope(role_);
  return file_->lock_range(command, range);
}

int LockHandle::lock_file(int how) const {
  const activity::CallRoleScope scope(role_);
  return file_->lock_file(how);
}

std::shared_ptr<const LockHandle> FileLocks::handle_for(const OpenFile& file, Kind kind, uint64_t owner) {
  const MutexLock lock(mutex_);
  auto& owners = owners_[file.id()];
  if (const auto known = owners.find({kind, owner}); known != owners.end()) return known->second.handle;
  const LockHandle* other = owners.empty() ? nullptr : owners.begin()->second.handle.get();
  auto handle = std::make_shared<const LockHandle>(file.direct(), other);
  owners[{kind, owner}] = {handle, &file};
  return handle;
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
  std::erase_if(found->second, [&](const auto& owner) { return owner.second.first_open_file == &file; });
  if (found->second.empty()) owners_.erase(found);
}

void add_lock_operations(fuse_lowlevel_ops& operations) {
  operations.setlk = set_record_lock;
  operations.getlk = test_record_lock;
  operations.flock = set_whole_file_lock;
}

}  // namespace canny::view
