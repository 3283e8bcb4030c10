// Predicts what Slurm's SIGTERM does to the script that called `canny run`. Once that script has ended, Slurm
// kills the job's other processes at once.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace canny {

enum class ReactionToSigterm {
  dies,
  unknown,          // The script has a handler, which may exit.
  waits_for_canny,  // The script ignores the signal, or is a shell that runs its trap only after canny has
                    // ended.
};

ReactionToSigterm reaction_to_sigterm(pid_t script);

// Returns how often the script has woken and gone back to sleep. A shell that waits for canny does so when it
// gets a signal for which it has a trap.
uint64_t wakeups_of(pid_t script);

}  // namespace canny
