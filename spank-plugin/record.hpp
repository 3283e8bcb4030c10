// Runs as root. A record in /run/canny lets a job's later tasks find the mount namespace that has its view.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

namespace canny::spank {

struct Record {
  uid_t uid = 0;
  pid_t pid = 0;            // of the supervisor
  uint64_t start_time = 0;  // of that process
  uint64_t mount_namespace = 0;
  std::string token;  // names the supervisor's sockets

  static Record of_this_process(uid_t uid, std::string token);

  // Nothing unless only root can have written it.
  static std::optional<Record> read(const std::string& name);
  void write(const std::string& name) const;
  static void remove(const std::string& name);

  // Enters the namespace. Returns false if the supervisor has ended, and throws if it is not where root put
  // it.
  [[nodiscard]] bool join() const;
};

// The inode of this process's mount namespace.
uint64_t own_mount_namespace();

}  // namespace canny::spank
