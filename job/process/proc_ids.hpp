// Translates between this process's ids for processes and the names of their directories in /proc. The two
// differ in a pid namespace that has not mounted its own /proc. Nothing here allocates memory, so it is safe
// after fork().
#pragma once

#include <sys/types.h>

namespace canny {

// Returns the number under which /proc shows the process, or 0 if it cannot be found.
pid_t pid_in_proc(pid_t pid) noexcept;

// Does the reverse, for a process in this pid namespace or in one below it.
pid_t pid_from_proc(pid_t number) noexcept;

// Returns true if the process is this one, or one of its descendants.
bool is_own_descendant(pid_t pid);

}  // namespace canny
