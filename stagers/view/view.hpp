// The stager of `canny run`. It serves a Workspace as a FUSE file system, the view, so that a job can write
// to a transaction without knowing about canny.
//
// The view feeds the Workspace one request at a time. The kernel turns the job's system calls into FUSE
// requests, Connection reads them, and a handler makes the matching call on the Workspace. For example,
// mkdir(2) becomes Workspace::make(), and written data goes to OpenFile::write(). If the Workspace throws
// IoError, the job gets its errno.
//
// The caller begins the transaction, mounts /dev/fuse and creates a View. When the job has ended, the caller
// calls flush() and stop(), and then commits or rolls back. The view itself never ends a transaction.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>

#include "txn/base/descriptor.hpp"
#include "txn/base/id_map.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

// The options that a mount of the view needs, in addition to `nosuid`, `nodev`, its file descriptor and its
// owner.
constexpr const char* view_mount_options = "default_permissions";

// Optional callbacks. The view calls them on its serving threads.
struct ViewEvents {
  // Reports that the job closed a file that it wrote, or renamed a file. `path` is relative to the target.
  // `closer` is the id of the thread that closed the file, or 0 for a rename. The job's system call waits
  // until the callback returns. The callback may call View::flush() and take a checkpoint.
  std::function<void(const std::string& path, pid_t closer)> file_finished;
  // Reports that the connection to the kernel broke before stop(), or that memory ran out.
  std::function<void(const std::string& reason)> lost;
};

class View : Immovable {
 public:
  // Starts to serve a /dev/fuse file descriptor that is already mounted. The view uses its own threads, which
  // block all signals. `root` is a path by which this process can reach the mount. `ids` are those of the
  // user namespace in which the mount was made.
  View(Workspace& workspace, Descriptor device, const Path& root, ViewEvents events,
       const NamespaceIds& ids = NamespaceIds::of_this_process());
  ~View();

  // Makes the kernel write back its cached data for the files that are open for writing. Call it before a
  // commit, while the view is still mounted. Throws IoError if a write was lost.
  void flush();

  // Makes the kernel drop its cached entry for a name that changed other than through the mount. If `name` is
  // empty, the kernel drops the cached attributes and data of the inode itself.
  void invalidate(InodeId directory, const std::string& name);

  // Returns true while one of the job's requests is being handled. Any thread may call it, until stop().
  [[nodiscard]] bool has_requests_in_progress() const;

  // Stops serving and closes the job's files. A process that still uses the mount gets ENOTCONN.
  void stop();

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace canny
