// What a target would lose in a power cut: the changes that were made and not synced.
//
// It is as forgetful as POSIX allows, but for this: a rename is atomic, changes to one name keep their order,
// and so do moves of directories between parents. The caller locks, and tells it of each change beforehand.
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

class DiskCache {
 public:
  // What is removed waits in the attic, on the same file system, in case it has to come back.
  explicit DiskCache(const Path& attic);

  // Each runs `change`, which returns as a Storage call does.
  int create(int directory, const std::string& name, const std::function<int()>& change);
  int rename(int directory, const std::string& name, int new_directory, const std::string& new_name,
             const std::function<int()>& change);
  int remove(int directory, const std::string& name, const std::function<int()>& change);
  // For the bytes or attributes of an entry; an empty name means the descriptor itself.
  void before_change(int directory, const std::string& name);
  // For an entry that was made behind its back: neither its name nor its bytes are synced.
  void doubt(const Path& path);

  void sync(int fd);
  void sync_all();
  // As after a failed fsync, which may drop the data and say so only once.
  void lose_data(int fd);
  void keep_latest_name();
  // Takes back each unsynced change, unless `survives` says otherwise.
  void cut_power(const std::function<bool()>& survives);

 private:
  struct Place {
    Descriptor directory;
    ino_t inode_number = 0;
    std::string name;
  };

  struct NameChange {
    Place from;             // unused for a creation
    Place to;               // unused for a removal
    std::string displaced;  // its name in the attic
    bool moves_directory = false;
    std::set<ino_t> unsynced;
    bool is_durable = false;
  };

  struct Image {
    Descriptor entry;
    struct stat status {};
    std::string bytes;
    ino_t synced_with = 0;  // the entry itself, or the directory of one that cannot be opened
  };

  static Place place_of(int directory, const std::string& name);
  int record(NameChange pending, const std::function<int()>& change);
  void make_durable(size_t index);
  void take_back(const NameChange& change);
  static void restore_bytes(const Image& image);

  Descriptor attic_;
  size_t attic_names_ = 0;
  std::vector<NameChange> changes_;
  std::map<ino_t, Image> images_;
};

}  // namespace canny::test
