// A model of what a target would lose in a power cut. It records the changes that were made on a real file
// system and not synced, and can revert them.
//
// The model loses as much as POSIX allows, with three exceptions. A rename is atomic. Changes to one name
// become durable in their order. Moves of directories between parents also become durable in their order.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny::test {

// The caller must report each change before it happens. This class is not thread-safe, so the caller must
// lock.
class DiskCache {
 public:
  // Removed entries are kept in `backup_directory`, so that a power cut can restore them. That directory must
  // be on the same file system as the target.
  explicit DiskCache(const Path& backup_directory);

  // Each of these functions runs `change`, records it if it succeeds, and returns its result. `change`
  // returns a negative errno for a failure, like a call of Storage.
  int create(int directory, const std::string& name, const std::function<int()>& change);
  int rename(int directory, const std::string& name, int new_directory, const std::string& new_name,
             const std::function<int()>& change);
  int remove(int directory, const std::string& name, const std::function<int()>& change);
  // Call this function before changing the data or the attributes of an entry. An empty name means the
  // descriptor `directory` itself.
  void before_change(int directory, const std::string& name);
  // Registers an entry whose creation was not reported. Neither its name nor its data counts as synced.
  void treat_as_unsynced(const Path& path);

  void sync(int fd);
  void sync_all();
  // Reverts the file's unsynced data. A failed fsync may do that, and then reports the error only once.
  void lose_data(int fd);
  // Makes the latest change of a name durable, together with the earlier changes that must precede it.
  void keep_latest_name_change();
  // Reverts the unsynced changes. It calls `survives` for each change, and keeps the change if the result is
  // true.
  void cut_power(const std::function<bool()>& survives);

 private:
  // Identifies a name in a directory.
  struct Location {
    Descriptor directory;
    ino_t inode_number = 0;  // This is the inode number of the directory.
    std::string name;
  };

  struct NameChange {
    Location from;            // This is unused for a creation.
    Location to;              // This is unused for a removal.
    std::string backup_name;  // The backup directory holds the removed or replaced entry under this name.
    bool moves_directory = false;
    std::set<ino_t> unsynced_directories;  // The change becomes durable when all of these have been synced.
    bool is_durable = false;
  };

  // Holds the data and the attributes that an entry had before its first unsynced change.
  struct BeforeImage {
    Descriptor entry;
    struct stat status {};
    std::string bytes;
    // A sync of this inode makes the changes durable. It is the entry itself, or the directory of a FIFO,
    // because a FIFO cannot be opened for a sync.
    ino_t synced_with = 0;
  };

  static Location location_of(int directory, const std::string& name);
  std::string next_backup_name();
  int record(NameChange pending, const std::function<int()>& change);
  void make_durable(size_t index);
  void revert(const NameChange& change);
  static void restore_bytes(const BeforeImage& image);

  Descriptor backup_directory_;
  size_t backup_count_ = 0;
  std::vector<NameChange> changes_;
  std::map<ino_t, BeforeImage> images_;
};

}  // namespace canny::test
