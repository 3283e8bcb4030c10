#pragma once

#include <string>
#include <vector>

#include "cli/slurm/slurm_job.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// Has Slurm run a batch job again, without losing its log.
//
// Slurm empties the log when the job restarts, unless it was submitted with --open-mode=append. So the log is
// copied to `LOG.earlier`, and the next attempt moves that back into the log.
class Requeue {
 public:
  // Brings back the logs of earlier attempts. Call it before a view covers them.
  explicit Requeue(SlurmJob job);

  // A failure is only reported: the job has failed in any case.
  void request() const;

 private:
  struct Log {
    int fd;
    Descriptor directory;
    std::string copy_name;

    void save() const;
    void restore() const;
  };

  SlurmJob job_;
  std::vector<Log> logs_;
};

}  // namespace canny
