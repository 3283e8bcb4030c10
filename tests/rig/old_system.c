// Preloaded into a program, this makes the system look like Red Hat 8, with Linux 4.18 and glibc 2.28.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int statx(int directory, const char* name, int flags, unsigned mask, struct statx* status) {
  if (syscall(SYS_statx, directory, name, flags, mask, status) != 0) return -1;
  status->stx_attributes &= ~STATX_ATTR_MOUNT_ROOT;
  status->stx_attributes_mask &= ~STATX_ATTR_MOUNT_ROOT;
  return 0;
}

int fchmodat(int directory, const char* name, mode_t mode, int flags) {
  if (flags == 0) return (int)syscall(SYS_fchmodat, directory, name, mode);
  errno = ENOTSUP;
  return -1;
}
