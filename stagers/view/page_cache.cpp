#include "stagers/view/page_cache.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <memory>
#include <mutex>
#include <utility>

#include "txn/api/tuning.hpp"
#include "txn/base/process.hpp"

namespace canny::view {

ViewClientThread::ViewClientThread(const Path& root) {
  std::promise<void> has_own_table;
  // The thread starts with copies of all file descriptors. The constructor waits until the copies are closed,
  // because a copy would keep a file open after its owner has closed it.
  thread_ = start_thread([this, root, &has_own_table] {
    const bool is_unshared = ::unshare(CLONE_FILES) == 0;
    if (is_unshared) close_all_but({STDERR_FILENO});
    has_own_table.set_value();
    serve(is_unshared ? root : Path());
  });
  has_own_table.get_future().wait();
}

void ViewClientThread::serve(const Path& root) {
  const Descriptor opened(::open(root.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  MutexLock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&]() REQUIRES(mutex_) { return is_stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const std::function<void(int)> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task(opened.get());
    lock.lock();
  }
}

bool ViewClientThread::submit(std::function<void(int)> task) {
  const MutexLock lock(mutex_);
  if (is_stopping_) return false;
  tasks_.push_back(std::move(task));
  changed_.notify_one();
  return true;
}

void ViewClientThread::stop() {
  {
    const MutexLock lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

// syncfs puts the dirty pages into the kernel's queue of background requests, but does not wait for them. The
// release of a directory goes through the same queue. So this function opens and closes the root as a
// barrier: when that release arrives, all earlier writes have arrived too.
bool PageCache::wait_for_barrier(int root) {
  MutexLock lock(mutex_);
  const uint64_t before = barriers_seen_;
  lock.unlock();
  if (!Descriptor(::openat(root, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC | own_flags))) return false;
  lock.lock();
  while (barriers_seen_ == before && !connection_.is_lost())
    barrier_arrived_.wait_for(lock, tuning::fuse_lost_check_interval);
  lock.unlock();
  connection_.wait_for_writes();
  return true;
}

void PageCache::note_barrier() {
  const MutexLock lock(mutex_);
  ++barriers_seen_;
  barrier_arrived_.notify_all();
}

void PageCache::write_back(const std::vector<InodeId>& files) {
  before_blocking();
  const auto is_done = std::make_shared<std::promise<bool>>();
  const bool is_submitted = writeback_thread_.submit([this, is_done](int root) {
    // The result can be ignored. A failed write is reported to the job, and recorded in Server::lost_writes.
    ::syncfs(root);
    // Two barriers are needed. If the job changes a page while a write of it is in flight, the kernel queues
    // the page again only after the reply to that write.
    bool has_passed = true;
    for (int round = 0; round < 2 && has_passed; ++round) has_passed = wait_for_barrier(root);
    is_done->set_value(has_passed);
  });
  if (!is_submitted || is_done->get_future().get()) return;
  // The barrier failed because the view's root could not be opened for reading. The FUSE notification is the
  // only way left.
  const std::shared_lock lock(notification_mutex_);
  for (const InodeId file : files) {
    if (!is_stopped_) fuse_lowlevel_notify_inval_inode(connection_.session(), file, 0, 0);
  }
}

// The file stays open between calls, because each close would make the kernel wait for all of its dirty
// pages.
int PageCache::open_for_advice(int root, InodeId file, const std::string& path) {
  Descriptor& opened = advice_descriptors_[file];
  if (!opened) opened.reset(::openat(root, path.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC | own_flags));
  return opened.get();
}

void PageCache::drop_later(InodeId file, std::string path, Extent extent) {
  advice_thread_.submit([this, file, path = std::move(path), extent](int root) {
    ::posix_fadvise(open_for_advice(root, file, path), static_cast<off_t>(extent.offset),
                    static_cast<off_t>(extent.length), POSIX_FADV_DONTNEED);
  });
}

void PageCache::read_later(InodeId file, std::string path, Extent extent) {
  advice_thread_.submit([this, file, path = std::move(path), extent](int root) {
    const int opened = open_for_advice(root, file, path);
    for (uint64_t at = extent.offset; at < extent.end() && !is_stopped_; at += tuning::read_ahead_request) {
      const uint64_t length = std::min(tuning::read_ahead_request, extent.end() - at);
      ::posix_fadvise(opened, static_cast<off_t>(at), static_cast<off_t>(length), POSIX_FADV_WILLNEED);
    }
  });
}

void PageCache::close_later(InodeId file) {
  advice_thread_.submit([this, file](int) { advice_descriptors_.erase(file); });
}

void PageCache::stop() {
  is_stopped_ = true;
  advice_thread_.submit([this](int) { advice_descriptors_.clear(); });
  advice_thread_.stop();
  writeback_thread_.stop();
  // Taking the lock waits for any notification that write_back() is still sending.
  const std::lock_guard lock(notification_mutex_);
}

}  // namespace canny::view
