#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "txn/base/basics.hpp"

namespace canny {

// What stat says of an entry.
struct Attributes {
  uint64_t inode_number = 0;
  uint64_t size = 0;
  uint64_t blocks = 0;  // of 512 bytes
  uint64_t device = 0;  // the file system; for a device node, the device that it stands for
  uint32_t mode = 0;    // type and permissions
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

// Extended attributes by name. No value means "remove it".
using XattrChanges = std::map<std::string, std::optional<std::string>>;

// The attributes that somebody asked for. The others are left to the file system.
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
