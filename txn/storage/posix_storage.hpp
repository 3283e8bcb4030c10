// The implementation of Storage that makes real system calls. Use it through Storage::real().
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "txn/storage/storage.hpp"

namespace canny {

// Counts each system call as an activity::WatchedCall, so that the watchdog notices a call that hangs.
// Repeats a call that a signal interrupts, except for close(), file_system_type() and the two hints to the
// page cache.
class PosixStorage final : public Storage {
 public:
  int open(int directory, Name name, int flags, uint32_t permissions) override;
  int duplicate(int fd) override;
  int reopen(int fd, int access) override;
  int close(int fd) override;
  int sync(int fd) override;
  int sync_file_system(int fd) override;

  int stat(int directory, Name name, Freshness freshness, Attributes& result) override;
  int stat_file_system(int fd, struct statvfs& result) override;
  int file_system_type(int fd, uint64_t& result) override;
  int access(int directory, Name name, int how) override;
  int list(int fd, std::vector<DirectoryItem>& result) override;
  int read_link(int directory, Name name, std::string& result) override;

  int64_t read(int fd, uint64_t offset, std::span<char> buffer) override;
  int64_t write(int fd, uint64_t offset, std::string_view bytes) override;
  int64_t seek(int fd, uint64_t offset, int whence) override;
  int truncate(int fd, uint64_t size) override;
  int punch_hole(int fd, uint64_t offset, uint64_t length) override;

  void start_writeback(int fd) override;
  void drop_cache(int fd, uint64_t offset, uint64_t length) override;

  int lock_range(int fd, int command, struct flock& range) override;
  int lock_file(int fd, int how) override;

  int make_directory(int directory, Name name, uint32_t permissions) override;
  int make_symlink(int directory, Name name, const std::string& text) override;
  int make_special(int directory, Name name, uint32_t mode, uint64_t device) override;
  int link(int directory, Name name, int new_directory, Name new_name) override;
  int rename(int directory, Name name, int new_directory, Name new_name) override;
  int unlink(int directory, Name name) override;
  int remove_directory(int directory, Name name) override;

  int set_permissions(int directory, Name name, uint32_t permissions) override;
  int set_owner(int directory, Name name, std::optional<uint32_t> uid, std::optional<uint32_t> gid) override;
  int set_times(int directory, Name name, std::optional<Timestamp> accessed,
                std::optional<Timestamp> modified) override;

  int list_xattrs(int directory, Name name, std::vector<std::string>& result) override;
  int get_xattr(int directory, Name name, const std::string& key, std::string& result) override;
  int set_xattr(int directory, Name name, const std::string& key,
                const std::optional<std::string>& value) override;
};

}  // namespace canny
