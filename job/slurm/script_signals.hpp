// Predicts what Slurm's SIGTERM does to the script that called `canny run`. Once that script has ended, Slurm
// kills the job's other processes at once.
#pragma once

#include <sys/types.h>

namespace canny {

enum class ReactionToSigterm {
  dies,
  unknown,          // The script has a handler, which may exit.
  waits_for_canny,  // The script ignores the signal, or is a shell that runs its trap only after canny has
                    // ended.
};

ReactionToSigterm reaction_to_sigterm(pid_t script);

}  // namespace canny
