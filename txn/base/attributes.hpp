// The attributes of a file, directory or other entry, and requests to change them.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "txn/base/basics.hpp"

namespace canny {

// Holds the result of a stat call.
struct Attributes {
  uint64_t inode_number = 0;
  uint64_t size = 0;
  uint64_t blocks = 0;  // The unit is 512 bytes.
  // This is st_rdev for a character or block device, and st_dev (the file system) for any other entry.
  uint64_t device = 0;
  uint32_t mode = 0;  // The mode includes both the type and the permissions.
  uint32_t links = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  Timestamp accessed;
  Timestamp modified;
  Timestamp changed;

  [[nodiscard]] uint32_t type() const { return mode & S_IFMT; }
  [[nodiscard]] uint32_t permissions() const { return mode & ALLPERMS; }
  [[nodiscard]] bool is_directory() const { return S_ISDIR(mode); }
  [[nodiscard]] bool is_file() const { return S_ISREG(mode); }
  [[nodiscard]] bool is_symlink() const { return S_ISLNK(mode); }
};

// Maps the name of an extended attribute to its new value. std::nullopt means that the attribute is removed.
using XattrChanges = std::map<std::string, std::optional<std::string>>;

// Lists the attributes to set on an entry. The file system decides the attributes that have no value here.
struct AttributeChange {
  std::optional<uint32_t> permissions;
  std::optional<uint32_t> uid;
  std::optional<uint32_t> gid;
  std::optional<Timestamp> accessed;
  std::optional<Timestamp> modified;
  XattrChanges xattrs;

  [[nodiscard]] bool empty() const {
    return !permissions && !uid && !gid && !accessed && !modified && xattrs.empty();
  }
};

}  // namespace canny
