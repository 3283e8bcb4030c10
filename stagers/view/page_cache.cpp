#include "stagers/view/page_cache.hpp"

#include <sched.h>
#include <unistd.h>

#include <future>

#include "txn/base/process.hpp"

namespace canny::view {

ViewClient::ViewClient(const Path& root) {
  std::promise<void> has_own_table;
  // Its copies of the descriptors must be gone before any of them is closed in earnest.
  thread_ = start_thread([this, root, &has_own_table] {
    const bool is_apart = ::unshare(CLONE_FILES) == 0;
    if (is_apart) close_all_but({STDERR_FILENO});
    has_own_table.set_value();
    serve(is_apart ? root : Path());
  });
  has_own_table.get_future().wait();
}

void ViewClient::serve(const Path& root) {
  const Descriptor opened(::open(root.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return is_stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const std::function<void(int)> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task(opened.get());
    lock.lock();
  }
}

bool ViewClient::submit(std::function<void(int)> task) {
  const std::lock_guard lock(mutex_);
  if (is_stopping_) return false;
  tasks_.push_back(std::move(task));
  changed_.notify_one();
  return true;
}

void ViewClient::stop() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

// syncfs puts the dirty pages into the kernel's queue of background requests, but does not wait for them. The
// release of a directory goes through the same queue, so when that arrives, all of them have.
bool PageCache::pass_marker(int root) {
  std::unique_lock lock(mutex_);
  const uint64_t before = markers_;
  lock.unlock();
  if (!Descriptor(::openat(root, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC | marker_flags))) return false;
  lock.lock();
  while (markers_ == before && !connection_.is_lost())
    marker_passed_.wait_for(lock, std::chrono::milliseconds(100));
  lock.unlock();
  connection_.wait_for_writes();
  return true;
}

void PageCache::note_marker() {
  const std::lock_guard lock(mutex_);
  ++markers_;
  marker_passed_.notify_all();
}

void PageCache::write_back(const std::vector<InodeId>& files) {
  before_blocking();
  const auto is_done = std::make_shared<std::promise<bool>>();
  const bool is_submitted = writer_.submit([this, is_done](int root) {
    // Errors reach the job, and Server::lost_writes.
    ::syncfs(root);
    // A page that was written again while it was on its way is queued only when the first write is answered.
    bool has_passed = true;
    for (int round = 0; round < 2 && has_passed; ++round) has_passed = pass_marker(root);
    is_done->set_value(has_passed);
  });
  if (!is_submitted || is_done->get_future().get()) return;
  // The view's root may not be read, so only the notification is left.
  const std::shared_lock lock(notifying_);
  for (const InodeId file : files) {
    if (!is_stopped_) fuse_lowlevel_notify_inval_inode(connection_.session(), file, 0, 0);
  }
}

// The file stays open, since each close would make the kernel wait for all its dirty pages.
void PageCache::drop_later(InodeId file, std::string path, Extent extent) {
  dropper_.submit([this, file, path = std::move(path), extent](int root) {
    Descriptor& opened = dropping_[file];
    if (!opened) opened.reset(::openat(root, path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    ::posix_fadvise(opened.get(), static_cast<off_t>(extent.offset), static_cast<off_t>(extent.length),
                    POSIX_FADV_DONTNEED);
  });
}

void PageCache::stop_dropping(InodeId file) {
  dropper_.submit([this, file](int) { dropping_.erase(file); });
}

void PageCache::stop() {
  is_stopped_ = true;
  dropper_.submit([this](int) { dropping_.clear(); });
  dropper_.stop();
  writer_.stop();
  const std::lock_guard lock(notifying_);
}

}  // namespace canny::view
