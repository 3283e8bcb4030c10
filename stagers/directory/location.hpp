// Says where an entry of the job's directory was last seen, and opens it there. The job may have moved or
// replaced the entry since, so every open checks the inode that it finds.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "txn/base/activity.hpp"
#include "txn/base/attributes.hpp"
#include "txn/base/mutex.hpp"
#include "txn/storage/directory_cache.hpp"
#include "txn/storage/handle.hpp"

namespace canny::directory {

// Says where the job's directory is: the local directory is in scratch, and the shared one is on the target.
enum class Place { scratch, target };

// Identifies an inode of the job's directory. A file system may give a deleted inode's key to a new one, so
// an equal key proves nothing about the contents.
struct InodeKey {
  uint64_t device = 0;
  uint64_t number = 0;

  static InodeKey of(const Attributes& entry) { return {entry.device, entry.inode_number}; }
  bool operator==(const InodeKey&) const = default;

  struct Hash {
    size_t operator()(const InodeKey& key) const { return key.number ^ (key.device << 32U); }
  };
};

// Any thread may call these functions. They take no lock of the transaction's.
class Location : Immovable {
 public:
  // Makes the location of the job's directory itself.
  Location(DirectoryRef directory, InodeKey key, Place place);
  Location(std::shared_ptr<const Location> parent, std::string name, InodeKey key);

  // The locations below a directory move with it.
  void move(std::shared_ptr<const Location> parent, const std::string& name);

  struct Opened {
    File file;
    Attributes attributes;
  };
  // Opens the entry with O_RDONLY or O_PATH. It follows no symlink, and reading leaves the access time as it
  // is. Throws IoError, with ESTALE if another inode has the name now.
  [[nodiscard]] Opened open(int access) const;
  // Opens a directory, as open() does.
  [[nodiscard]] Directory open_directory() const;
  // Returns the directory that contains the entry, and the entry's name there.
  [[nodiscard]] std::pair<Directory, std::string> open_parent() const;

  // Returns the path relative to the job's directory.
  [[nodiscard]] std::string path() const;
  // Returns the path of something below this directory.
  [[nodiscard]] std::string path_of(const std::string& below) const;
  [[nodiscard]] Place place() const { return place_; }
  // Returns the role for a thread's calls to this entry. The watchdog must see only those to the target.
  [[nodiscard]] activity::CallRole call_role() const {
    return place_ == Place::scratch ? activity::CallRole::local : activity::CallRole::foreground;
  }

 private:
  const DirectoryRef root_;
  const InodeKey key_;
  const Place place_;
  // One mutex guards all locations, since a path is made of several.
  static inline Mutex mutex_;
  std::shared_ptr<const Location> parent_ GUARDED_BY(mutex_);
  std::string name_ GUARDED_BY(mutex_);
};

}  // namespace canny::directory
