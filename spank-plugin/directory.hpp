// Brings a task that joins a view to its working directory.
//
// slurmstepd changes directory while its real uid is still root's, and FUSE admits no such process. It then
// complains and goes to /tmp. No plugin is told where it wanted to go, so srun says that, and the task tries
// again once it is wholly the user's.
#pragma once

#include <span>
#include <string>

#include "txn/base/descriptor.hpp"

namespace canny::spank {

// In srun: where these options of its own make the tasks start.
std::string requested_directory(std::span<const std::string> options);

class SecondTry {
 public:
  // Runs as root, and does not look at the path. It silences stderr, which spares the user the complaint.
  explicit SecondTry(std::string directory);

  // Runs as the user.
  void enter() const;

 private:
  std::string directory_;
  Descriptor stderr_;
  Descriptor sink_;
};

}  // namespace canny::spank
