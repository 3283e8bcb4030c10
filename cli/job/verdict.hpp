// Whether a job succeeded. Its exit status alone does not say: it may have trapped a signal and exited 0.
#pragma once

#include <string>

#include "cli/driver/driver.hpp"
#include "cli/slurm/slurm_job.hpp"

namespace canny {

enum class Outcome {
  success,
  failure,      // a non-zero exit or a crash, which may be retried
  cancelled,    // Ctrl-C or scancel
  interrupted,  // a time limit, preemption, a requeue, SIGTERM or a hang-up
  broken,       // canny lost track of the job or of its writes
  conflict,     // nodes changed the same path
  not_started,
};

struct Verdict {
  Outcome outcome = Outcome::success;
  std::string reason;
  int status = 0;
  int signal = 0;                             // that killed the command, if one did
  Disposition at_best = Disposition::commit;  // less if some node's output is missing
};

struct Evidence {
  std::string subject = "the job";
  int wait_status = 0;
  Fate fate = Fate::unknown;  // as it always is outside Slurm
  bool was_sent_sigint = false;
  bool was_typed = false;  // that SIGINT came from a terminal
  bool was_sent_sigterm = false;
  bool was_sent_sighup = false;
  bool is_batch_script = false;
};

Verdict judge(const Evidence& evidence);

Ending ending_for(const Verdict& verdict, const Settings& settings);

}  // namespace canny
