// Counts the processes that the kernel kills because a control group has run out of memory.
#pragma once

#include <cstdint>
#include <string>

namespace canny {

class OomKills {
 public:
  enum class Scope {
    own_group,  // With cgroup v2, this includes the other tasks of a Slurm step on this node.
    slurm_job,  // With cgroup v2, this includes the job's other steps on this node.
  };

  // Starts to count, in the control group of this process.
  explicit OomKills(Scope scope = Scope::own_group);

  // Returns 0 if there is no memory controller.
  [[nodiscard]] uint64_t count() const;

 private:
  std::string file_;
  uint64_t at_start_ = 0;
};

}  // namespace canny
