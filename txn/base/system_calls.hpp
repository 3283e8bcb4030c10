// The numbers of system calls that are newer than the oldest kernel headers that canny builds with. A program
// that was built there still uses these calls on a newer kernel. An older kernel answers with ENOSYS.
#pragma once

#include <sys/syscall.h>

// Since Linux 5.1, a new call has the same number on every architecture but Alpha and MIPS.
#ifndef SYS_open_tree
#define SYS_open_tree 428
#endif
#ifndef SYS_move_mount
#define SYS_move_mount 429
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef SYS_openat2
#define SYS_openat2 437
#endif
#ifndef SYS_mount_setattr
#define SYS_mount_setattr 442
#endif
