// Makes Slurm run a failed batch job again, without losing the job's log.
#pragma once

#include <string>
#include <vector>

#include "job/slurm/slurm_job.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// Slurm truncates the log when a job restarts, unless the job was submitted with --open-mode=append. So this
// class copies the log to `LOG.earlier`, and the next attempt moves that text back into the log.
class JobRequeuer {
 public:
  // Restores the logs of earlier attempts. Construct this before a view is mounted over the logs.
  explicit JobRequeuer(SlurmJob job);

  // Saves the logs and asks Slurm to requeue the job. An error gives only a warning, because the job has
  // failed in any case.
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
