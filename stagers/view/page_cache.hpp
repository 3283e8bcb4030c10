// Makes the kernel write back, drop or read ahead the pages that it caches for the view's files.
//
// FUSE has a notification for this purpose, but it is not safe. The notifying thread waits for this process
// to reply to the writes. SIGKILL cannot interrupt that wait, and the thread keeps /dev/fuse open meanwhile.
// If canny were killed at that moment, nothing would ever end the wait.
//
// So this code uses the mount with ordinary system calls, as the job does. It makes the calls on threads that
// have their own file descriptor table, without /dev/fuse. If canny is killed, the other threads die, the
// kernel closes the device, and that ends the calls of these threads.
#pragma once

#include <fcntl.h>

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <shared_mutex>
#include <string>
#include <thread>
#include <vector>

#include "stagers/view/connection.hpp"
#include "txn/base/mutex.hpp"
#include "txn/storage/handle.hpp"

namespace canny::view {

// A thread with its own file descriptor table, which uses the view as a client. It runs tasks in order, and
// passes each a descriptor of the view's root directory, or -1 if the root could not be opened.
class ViewClientThread : Immovable {
 public:
  explicit ViewClientThread(const Path& root);
  ~ViewClientThread() { stop(); }

  // Queues the task. After stop(), it discards the task and returns false.
  bool submit(std::function<void(int root)> task);
  // Waits for all queued tasks, and ends the thread.
  void stop();

 private:
  void serve(const Path& root);

  Mutex mutex_;
  ConditionVariable changed_;
  std::deque<std::function<void(int)>> tasks_ GUARDED_BY(mutex_);
  bool is_stopping_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

// Controls the kernel's page cache for one view. Any thread may call its functions.
class PageCache : Immovable {
 public:
  // Returns true if this class has made the open. No ordinary program opens for reading with its flags.
  static bool is_own_open(int flags) { return (flags & (O_ACCMODE | own_flags)) == (O_RDONLY | own_flags); }

  PageCache(Connection& connection, const Path& root)
      : connection_(connection), writeback_thread_(root), advice_thread_(root) {}

  // On return, the Workspace has all data that was written to these files before the call. The function takes
  // no lock on a file, so a request handler may call it.
  void write_back(const std::vector<InodeId>& files);
  // Reports that the kernel has released a directory that this class opened.
  void note_barrier();

  // Asks the kernel, in the background, to drop the clean pages in the extent. This has no effect if the file
  // cannot be opened for reading. `path` is relative to the view's root.
  void drop_later(InodeId file, std::string path, Extent extent);
  // This is like drop_later(), but the kernel reads the pages into its cache.
  void read_later(InodeId file, std::string path, Extent extent);
  // Closes the descriptor that those two functions opened. Call it when the job has closed the file.
  void close_later(InodeId file);

  // Finishes the queued work, so the connection must still be serving. Later calls of the other functions do
  // nothing.
  void stop();

 private:
  static constexpr int own_flags = O_APPEND | O_DSYNC | O_NONBLOCK;

  // Returns the file's descriptor, or -1. Only advice_thread_ may call this.
  int open_for_advice(int root, InodeId file, const std::string& path);
  // Waits until the writes that the kernel has queued so far have their replies. Returns false if the root
  // cannot be opened.
  [[nodiscard]] bool wait_for_barrier(int root);

  Connection& connection_;
  // write_back() holds this lock in shared mode while it sends FUSE notifications, so that stop() can wait
  // for them. The lock guards no field.
  std::shared_mutex notification_mutex_;
  std::atomic<bool> is_stopped_ = false;

  Mutex mutex_;
  ConditionVariable barrier_arrived_;
  uint64_t barriers_seen_ GUARDED_BY(mutex_) = 0;

  // Only advice_thread_ may use these descriptors, because they belong to its descriptor table.
  std::map<InodeId, Descriptor> advice_descriptors_;
  // One thread for both purposes could deadlock. Dropping pages waits for kernel locks, and a request can
  // hold such a lock while its handler waits for writeback.
  ViewClientThread writeback_thread_;
  ViewClientThread advice_thread_;
};

}  // namespace canny::view
