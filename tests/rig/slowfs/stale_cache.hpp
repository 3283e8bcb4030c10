// The caches of an NFS client, which do not notice what another client changes. doc/testing.md has the rules.
#pragma once

#include <sys/stat.h>

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

namespace slowfs {

// Paths are FUSE's, and name entries below the working directory. Results are 0 or a negative errno.
// Any thread may call.
class StaleCache {
 public:
  explicit StaleCache(std::chrono::seconds lifetime) : lifetime_(lifetime) {}

  // Answers from the cache if it can, and otherwise caches the server's answer.
  int look_up(const std::string& path, struct stat& attributes);

  struct Revalidation {
    int result = 0;  // -ESTALE if the cached name has lost its inode; the kernel then looks the path up again
    bool changed = false;
  };
  // Asks the server. A directory that has changed loses its cached names and misses.
  Revalidation revalidate(const std::string& path, struct stat& attributes);

  // Call these around this client's own change of a name. As in NFS, the server's reply tells whether
  // somebody else had changed the directory, and the client's own change costs it none of the other names.
  void before_name_change(const std::string& path);
  void after_name_change(const std::string& path);

  void forget_attributes(ino_t inode);

 private:
  using Clock = std::chrono::steady_clock;

  struct Name {
    std::optional<ino_t> inode;  // none for a miss
    Clock::time_point until;
  };
  struct Inode {
    struct stat attributes;
    Clock::time_point until;
  };

  // These need the mutex.
  const Inode* cached_inode(ino_t inode) const;
  bool store(const std::string& path, const struct stat& attributes);
  void forget_names_in(const std::string& directory);

  const std::chrono::seconds lifetime_;
  std::mutex
      mutex_;  // guards all below, and is held while the server is asked, so that answers stay in order
  std::map<std::string, Name> names_;
  std::unordered_map<ino_t, Inode> inodes_;
};

}  // namespace slowfs
