#include "stagers/directory/trusted_times.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

namespace canny::directory {

Timestamp file_system_clock() {
  timespec time{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &time);
  return Timestamp::from(time);
}

// Some file systems store only whole seconds, such as ext4 with small inodes.
bool is_before_tick(Timestamp changed, Timestamp now) {
  return changed.nanoseconds == 0 ? changed.seconds + 1 < now.seconds : changed < now;
}

void wait_for_next_tick(Timestamp changed) {
  changed.seconds = std::min(changed.seconds, Timestamp::now().seconds);
  while (!is_before_tick(changed, file_system_clock()))
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

bool notes_mapped_writes(int fd) {
  constexpr uint32_t xfs = 0x5846'5342;
  constexpr std::array<uint32_t, 3> types{EXT4_SUPER_MAGIC, xfs, BTRFS_SUPER_MAGIC};
  struct statfs status {};
  return ::fstatfs(fd, &status) == 0 && std::ranges::count(types, static_cast<uint32_t>(status.f_type)) > 0;
}

// The kernel grants a read lease only if the file has no writer. The lease is given back at once, because a
// process that opens the file for writing has to wait for that. Such an open also sends SIGIO, which would
// end this process, so the signal is directed to this thread.
bool has_no_writer(const File& file) {
  thread_local const f_owner_ex owner{F_OWNER_TID, static_cast<pid_t>(::syscall(SYS_gettid))};
  if (::fcntl(file.fd(), F_SETOWN_EX, &owner) != 0 || ::fcntl(file.fd(), F_SETLEASE, F_RDLCK) != 0)
    return false;
  ::fcntl(file.fd(), F_SETLEASE, F_UNLCK);
  return true;
}

}  // namespace canny::directory
