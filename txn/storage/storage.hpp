// The one door to the target. Tests put a double here that fails calls and forgets what was not synced.
#pragma once

#include <sys/statvfs.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "txn/base/attributes.hpp"

namespace canny {

struct DirectoryItem {
  std::string name;
  uint32_t type = 0;  // S_IFDIR and so on, or 0 if the file system does not say
};

// Whether the answer may come from the client's cache.
enum class Freshness {
  cached,
  fresh,
  cached_only,  // never asks the file system for the attributes, which matters if this process serves it
};

// A client of any file system may go on showing a name, or its absence, for this long after a change.
constexpr Duration max_cache_lifetime = std::chrono::seconds(4);

// Each call is one system call on a descriptor, or on one name in a directory descriptor; an empty name
// means the descriptor itself. No call follows a symlink in the last component. A failure is returned as
// a negative errno. Any thread may call. The base class is the real thing.
class Storage : Immovable {
 public:
  using Name = const std::string&;

  virtual ~Storage() = default;
  static Storage& real();
  static Storage& or_real(Storage* storage) { return storage != nullptr ? *storage : real(); }

  virtual int open(int directory, Name name, int flags, uint32_t permissions);
  virtual int duplicate(int fd);
  virtual int close(int fd);
  virtual int sync(int fd);
  virtual int sync_file_system(int fd);

  virtual int stat(int directory, Name name, Freshness freshness, Attributes& result);
  virtual int stat_file_system(int fd, struct statvfs& result);
  virtual int access(int directory, Name name, int how);
  virtual int list(int fd, std::vector<DirectoryItem>& result);
  virtual int read_link(int directory, Name name, std::string& result);

  virtual int64_t read(int fd, uint64_t offset, std::span<char> buffer);
  virtual int64_t write(int fd, uint64_t offset, std::string_view bytes);
  virtual int64_t seek(int fd, uint64_t offset, int whence);
  virtual int truncate(int fd, uint64_t size);
  virtual int punch(int fd, uint64_t offset, uint64_t length);

  virtual int make_directory(int directory, Name name, uint32_t permissions);
  virtual int make_symlink(int directory, Name name, const std::string& text);
  virtual int make_special(int directory, Name name, uint32_t mode, uint64_t device);
  virtual int link(int directory, Name name, int new_directory, Name new_name);
  virtual int rename(int directory, Name name, int new_directory, Name new_name);
  virtual int unlink(int directory, Name name);
  virtual int remove_directory(int directory, Name name);

  virtual int set_permissions(int directory, Name name, uint32_t permissions);
  virtual int set_owner(int directory, Name name, std::optional<uint32_t> uid, std::optional<uint32_t> gid);
  // With neither time, both become the present, which needs no ownership.
  virtual int set_times(int directory, Name name, std::optional<Timestamp> accessed,
                        std::optional<Timestamp> modified);

  virtual int list_xattrs(int directory, Name name, std::vector<std::string>& result);
  virtual int get_xattr(int directory, Name name, const std::string& key, std::string& result);
  // No value removes the attribute.
  virtual int set_xattr(int directory, Name name, const std::string& key,
                        const std::optional<std::string>& value);
};

}  // namespace canny
