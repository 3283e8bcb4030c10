// Lets `canny sweep` tell whether the process that made a scratch directory is still alive.
//
// That process holds an flock on the directory, which the kernel releases when the process dies, in whichever
// pid namespace it ran. The sticky bit says that the lock has been taken. Release 0.1.0 sets neither.
#pragma once

#include <sys/file.h>
#include <sys/stat.h>

namespace canny {

constexpr mode_t scratch_lock_bit = S_ISVTX;

// The lock lasts until the file descriptor is closed. On a file system without flock, this does nothing.
inline void lock_scratch_directory(int directory) {
  if (::flock(directory, LOCK_EX | LOCK_NB) == 0) ::fchmod(directory, S_IRWXU | scratch_lock_bit);
}

}  // namespace canny
