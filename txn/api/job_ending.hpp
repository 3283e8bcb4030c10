// Says how a job ended, as far as a later run of that job needs to know. Manifests store the values.
#pragma once

#include <cstdint>

namespace canny {

enum class JobEnding : uint8_t {
  // The job failed, ran under --hold or may have lost some writes, or its ending is not known.
  other,
  // The job succeeded, so its output was meant to be committed.
  finished,
  // A time limit, preemption, a requeue, SIGTERM or a hang-up ended the job.
  interrupted,
};

}  // namespace canny
