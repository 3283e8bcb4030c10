// The interface through which a transaction makes its system calls on the target.
//
// PosixStorage makes the real calls. ForwardingStorage is the base for wrappers that change only some calls.
// Tests pass a double that fails calls and forgets what was not synced. Most code uses this interface through
// File and Directory, in handle.hpp.
#pragma once

#include <fcntl.h>
#include <sys/statvfs.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/base/basics.hpp"

namespace canny {

// Describes one entry in the listing of a directory.
struct DirectoryItem {
  std::string name;
  uint32_t type = 0;  // The type is an S_IF constant such as S_IFDIR, or 0 if the listing does not give it.
};

// Says whether the result of a stat may come from the client's cache.
enum class Freshness {
  // The client uses its cache as it does for an ordinary stat.
  cached,
  // The client is told to ask the server. Some clients ignore that; see Directory::cache_lifetime().
  fresh,
  // The kernel never asks the file system for the attributes. That matters if this process itself serves the
  // file system, and so would have to answer its own call.
  cached_only,
};

// canny assumes that no client of any file system shows a deleted name, or hides a new name, for longer than
// this time after the change.
constexpr Duration max_cache_lifetime = std::chrono::seconds(4);

// Each function corresponds to one system call. It acts on a file descriptor `fd`, or on the entry `name` of
// the open directory `directory`. For stat() and the functions on attributes, an empty name means the
// descriptor itself. Apart from access(), no function follows a symlink in the last component of the name.
//
// A function returns a negative errno if it fails. Otherwise it returns 0, unless its comment says something
// else. Any thread may call these functions.
class Storage : Immovable {
 public:
  using Name = const std::string&;

  virtual ~Storage() = default;

  // Returns the process's PosixStorage.
  static Storage& real();
  // Returns `*storage`, or real() if the pointer is null.
  static Storage& or_real(Storage* storage) { return storage != nullptr ? *storage : real(); }

  // Returns the new file descriptor. O_CLOEXEC, O_NOFOLLOW and O_NOCTTY are always added to the flags.
  virtual int open(int directory, Name name, int flags, uint32_t permissions) = 0;
  // Returns the new file descriptor.
  virtual int duplicate(int fd) = 0;
  // Opens the same file again with this access mode, and returns the new file descriptor. Unlike a duplicate,
  // it has locks of its own.
  virtual int reopen(int fd, int access) = 0;
  virtual int close(int fd) = 0;
  virtual int sync(int fd) = 0;
  virtual int sync_file_system(int fd) = 0;

  virtual int stat(int directory, Name name, Freshness freshness, Attributes& result) = 0;
  virtual int stat_file_system(int fd, struct statvfs& result) = 0;
  // Reads the magic number that statfs reports as f_type.
  virtual int file_system_type(int fd, uint64_t& result) = 0;
  // Tests the permissions in `how` (R_OK, W_OK and X_OK) for the effective user.
  virtual int access(int directory, Name name, int how) = 0;
  // Appends the entries of an open directory to `result`, except "." and "..".
  virtual int list(int fd, std::vector<DirectoryItem>& result) = 0;
  virtual int read_link(int directory, Name name, std::string& result) = 0;

  // read() and write() return the number of bytes, which may be less than the caller asked for.
  virtual int64_t read(int fd, uint64_t offset, std::span<char> buffer) = 0;
  virtual int64_t write(int fd, uint64_t offset, std::string_view bytes) = 0;
  // Returns the resulting offset, like lseek.
  virtual int64_t seek(int fd, uint64_t offset, int whence) = 0;
  virtual int truncate(int fd, uint64_t size) = 0;
  // Makes a hole in the file. The size of the file does not change.
  virtual int punch_hole(int fd, uint64_t offset, uint64_t length) = 0;

  // These two calls are hints to the client's page cache. They report no errors, and make nothing durable.
  virtual void start_writeback(int fd) = 0;
  virtual void drop_cache(int fd, uint64_t offset, uint64_t length) = 0;

  // These two work like fcntl with a locking command, and like flock. Callers use only the forms that do not
  // wait.
  virtual int lock_range(int fd, int command, struct flock& range) = 0;
  virtual int lock_file(int fd, int how) = 0;

  virtual int make_directory(int directory, Name name, uint32_t permissions) = 0;
  virtual int make_symlink(int directory, Name name, const std::string& text) = 0;
  // Creates a FIFO, a socket or a device, like mknod.
  virtual int make_special(int directory, Name name, uint32_t mode, uint64_t device) = 0;
  virtual int link(int directory, Name name, int new_directory, Name new_name) = 0;
  virtual int rename(int directory, Name name, int new_directory, Name new_name) = 0;
  virtual int unlink(int directory, Name name) = 0;
  virtual int remove_directory(int directory, Name name) = 0;

  virtual int set_permissions(int directory, Name name, uint32_t permissions) = 0;
  // An id that has no value is not changed.
  virtual int set_owner(int directory, Name name, std::optional<uint32_t> uid,
                        std::optional<uint32_t> gid) = 0;
  // If only one time has a value, the other is not changed. If neither has a value, both are set to the
  // current time, which the caller may do without owning the file.
  virtual int set_times(int directory, Name name, std::optional<Timestamp> accessed,
                        std::optional<Timestamp> modified) = 0;

  virtual int list_xattrs(int directory, Name name, std::vector<std::string>& result) = 0;
  virtual int get_xattr(int directory, Name name, const std::string& key, std::string& result) = 0;
  // Removes the attribute if `value` is std::nullopt.
  virtual int set_xattr(int directory, Name name, const std::string& key,
                        const std::optional<std::string>& value) = 0;
};

}  // namespace canny
