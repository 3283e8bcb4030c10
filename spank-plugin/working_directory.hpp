// Moves a task that joins a view into its working directory.
//
// slurmstepd calls chdir() while its real uid is still root, and FUSE refuses such a process. slurmstepd then
// prints an error and changes to /tmp. Slurm does not tell a plugin which directory it wanted. So the plugin
// in srun passes the directory on in a variable, and the task tries again once all its ids are the user's.
#pragma once

#include <span>
#include <string>

#include "txn/base/descriptor.hpp"

namespace canny::spank {

// Runs in srun. Returns the directory in which the tasks should start, given srun's own options.
std::string requested_directory(std::span<const std::string> options);

class DeferredChdir {
 public:
  // Runs as root, and does not access the path. It redirects stderr, so that the user does not see
  // slurmstepd's error.
  explicit DeferredChdir(std::string directory);

  // Runs as the user. It restores stderr, and enters the directory if slurmstepd fell back to /tmp.
  void enter() const;

 private:
  std::string directory_;
  Descriptor stderr_;
  Descriptor sink_;
};

}  // namespace canny::spank
