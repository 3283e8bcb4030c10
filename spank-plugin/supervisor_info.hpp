// Lets the later tasks of a job find the mount namespace that contains the job's view. The first task writes
// a small file in /run/canny, and the later tasks read it. This code runs as root.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

namespace canny::spank {

struct SupervisorInfo {
  uid_t uid = 0;
  pid_t pid = 0;            // This is the supervisor's pid.
  uint64_t start_time = 0;  // This is its start time, which detects a reused pid.
  uint64_t mount_namespace = 0;
  std::string token;  // This names the supervisor's sockets.

  static SupervisorInfo of_this_process(uid_t uid, std::string token);

  // Returns nothing unless the file is complete, and only root could have written it.
  static std::optional<SupervisorInfo> read(const std::string& name);
  void write(const std::string& name) const;
  static void remove(const std::string& name);

  // Enters the supervisor's mount namespace. Returns false if the supervisor has ended. Throws if the
  // supervisor is no longer in the namespace that root made for it.
  [[nodiscard]] bool join() const;
};

// Returns the inode number of this process's mount namespace.
uint64_t own_mount_namespace();

}  // namespace canny::spank
