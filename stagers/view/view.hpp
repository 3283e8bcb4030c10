// The FUSE view: a workspace served as a file system, for a job that knows nothing of canny.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "txn/base/descriptor.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

// What a mount of the view must ask for, besides `nosuid`, `nodev` and its descriptor and owner.
constexpr const char* view_mount_options = "default_permissions";

struct ViewEvents {
  // A written file was closed, or a file was renamed into place; the path is relative to the target.
  // Called on a serving thread before the job's call returns. It may call View::flush() and checkpoint.
  // `closer` is the thread that closed it, or 0.
  std::function<void(const std::string& path, pid_t closer)> file_finished;
  // The kernel's connection broke before stop(), or memory ran out. Called on a serving thread.
  std::function<void(const std::string& reason)> lost;
};

class View : Immovable {
 public:
  // Starts serving a mounted /dev/fuse descriptor on threads of its own, which block all signals.
  // `root` is a path by which this process can reach that mount.
  View(Workspace& workspace, Descriptor device, const Path& root, ViewEvents events);
  ~View();

  // Brings in what the kernel still caches of files that are open for writing. Call it before a commit,
  // while the mount is still there. Throws if any write was lost.
  void flush();

  // Has the kernel forget an entry that changed other than through the mount, or with no name the node
  // itself.
  void forget(InodeId directory, const std::string& name);

  // True while some call of the job's waits for its answer. For any thread, until stop().
  [[nodiscard]] bool is_answering() const;

  // Stops serving and closes the job's files. Whoever still uses the mount gets ENOTCONN.
  void stop();

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace canny
