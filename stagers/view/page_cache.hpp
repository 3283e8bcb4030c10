// Makes the kernel send or forget the pages that it caches of the view's files.
//
// FUSE has a notification for this, but it waits, beyond the reach of SIGKILL, for this process to answer the
// writes, and meanwhile keeps /dev/fuse open. If canny were killed just then, nothing would ever end the
// wait. So threads that have a descriptor table of their own, without /dev/fuse, use the view as the job
// does. When the other threads die the kernel closes the device, and that releases these.
#pragma once

#include <fcntl.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include "stagers/view/connection.hpp"
#include "txn/storage/handle.hpp"

namespace canny::view {

// A thread that runs tasks on the view's root directory, which is -1 if that could not be opened.
class ViewClient : Immovable {
 public:
  explicit ViewClient(const Path& root);
  ~ViewClient() { stop(); }

  // False once it has been stopped.
  bool submit(std::function<void(int root)> task);
  // Waits for all tasks.
  void stop();

 private:
  void serve(const Path& root);

  std::mutex mutex_;  // guards the next three
  std::condition_variable changed_;
  std::deque<std::function<void(int)>> tasks_;
  bool is_stopping_ = false;
  std::thread thread_;
};

// Any thread may call.
class PageCache : Immovable {
 public:
  // No program opens a directory like this.
  static constexpr int marker_flags = O_APPEND | O_DSYNC;

  PageCache(Connection& connection, const Path& root)
      : connection_(connection), writer_(root), dropper_(root) {}

  // On return the workspace has all that was written to these files before the call. It takes no lock on a
  // file, so the handler of a request may call it.
  void write_back(const std::vector<InodeId>& files);
  // The kernel has released a directory that was opened with the marker flags.
  void note_marker();

  // Soon has the kernel forget these clean pages, if the file can be read.
  void drop_later(InodeId file, std::string path, Extent extent);
  // The file's last writer has closed it.
  void stop_dropping(InodeId file);

  // It needs the serving threads. Later calls do nothing.
  void stop();

 private:
  [[nodiscard]] bool pass_marker(int root);

  Connection& connection_;
  std::shared_mutex notifying_;  // held while the notification stands in for the writer
  std::atomic<bool> is_stopped_ = false;

  std::mutex mutex_;  // guards the next two
  std::condition_variable marker_passed_;
  uint64_t markers_ = 0;

  std::map<InodeId, Descriptor> dropping_;  // in the dropper's table
  // Dropping waits for locks that a request may hold while its handler waits for the writer, so they are two.
  ViewClient writer_;
  ViewClient dropper_;
};

}  // namespace canny::view
