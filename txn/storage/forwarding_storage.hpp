// A base class for wrappers of Storage that change only some of its calls.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "txn/storage/storage.hpp"

namespace canny {

// Passes each call to another Storage, which must outlive this one. A wrapper overrides the calls that it
// wants to change. A class that must see every call should implement Storage itself instead, so that it fails
// to compile when a call is added to the interface.
class ForwardingStorage : public Storage {
 public:
  explicit ForwardingStorage(Storage& wrapped) : wrapped_(wrapped) {}

  int open(int directory, Name name, int flags, uint32_t permissions) override {
    return wrapped_.open(directory, name, flags, permissions);
  }
  int duplicate(int fd) override { return wrapped_.duplicate(fd); }
  int reopen(int fd, int access) override { return wrapped_.reopen(fd, access); }
  int close(int fd) override { return wrapped_.close(fd); }
  int sync(int fd) override { return wrapped_.sync(fd); }
  int sync_file_system(int fd) override { return wrapped_.sync_file_system(fd); }

  int stat(int directory, Name name, Freshness freshness, Attributes& result) override {
    return wrapped_.stat(directory, name, freshness, result);
  }
  int stat_file_system(int fd, struct statvfs& result) override {
    return wrapped_.stat_file_system(fd, result);
  }
  int file_system_type(int fd, uint64_t& result) override { return wrapped_.file_system_type(fd, result); }
  int access(int directory, Name name, int how) override { return wrapped_.access(directory, name, how); }
  int list(int fd, std::vector<DirectoryItem>& result) override { return wrapped_.list(fd, result); }
  int read_link(int directory, Name name, std::string& result) override {
    return wrapped_.read_link(directory, name, result);
  }

  int64_t read(int fd, uint64_t offset, std::span<char> buffer) override {
    return wrapped_.read(fd, offset, buffer);
  }
  int64_t write(int fd, uint64_t offset, std::string_view bytes) override {
    return wrapped_.write(fd, offset, bytes);
  }
  int64_t seek(int fd, uint64_t offset, int whence) override { return wrapped_.seek(fd, offset, whence); }
  int truncate(int fd, uint64_t size) override { return wrapped_.truncate(fd, size); }
  int punch_hole(int fd, uint64_t offset, uint64_t length) override {
    return wrapped_.punch_hole(fd, offset, length);
  }

  void start_writeback(int fd) override { wrapped_.start_writeback(fd); }
  void drop_cache(int fd, uint64_t offset, uint64_t length) override {
    wrapped_.drop_cache(fd, offset, length);
  }

  int lock_range(int fd, int command, struct flock& range) override {
    return wrapped_.lock_range(fd, command, range);
  }
  int lock_file(int fd, int how) override { return wrapped_.lock_file(fd, how); }

  int make_directory(int directory, Name name, uint32_t permissions) override {
    return wrapped_.make_directory(directory, name, permissions);
  }
  int make_symlink(int directory, Name name, const std::string& text) override {
    return wrapped_.make_symlink(directory, name, text);
  }
  int make_special(int directory, Name name, uint32_t mode, uint64_t device) override {
    return wrapped_.make_special(directory, name, mode, device);
  }
  int link(int directory, Name name, int new_directory, Name new_name) override {
    return wrapped_.link(directory, name, new_directory, new_name);
  }
  int rename(int directory, Name name, int new_directory, Name new_name) override {
    return wrapped_.rename(directory, name, new_directory, new_name);
  }
  int unlink(int directory, Name name) override { return wrapped_.unlink(directory, name); }
  int remove_directory(int directory, Name name) override {
    return wrapped_.remove_directory(directory, name);
  }

  int set_permissions(int directory, Name name, uint32_t permissions) override {
    return wrapped_.set_permissions(directory, name, permissions);
  }
  int set_owner(int directory, Name name, std::optional<uint32_t> uid, std::optional<uint32_t> gid) override {
    return wrapped_.set_owner(directory, name, uid, gid);
  }
  int set_times(int directory, Name name, std::optional<Timestamp> accessed,
                std::optional<Timestamp> modified) override {
    return wrapped_.set_times(directory, name, accessed, modified);
  }

  int list_xattrs(int directory, Name name, std::vector<std::string>& result) override {
    return wrapped_.list_xattrs(directory, name, result);
  }
  int get_xattr(int directory, Name name, const std::string& key, std::string& result) override {
    return wrapped_.get_xattr(directory, name, key, result);
  }
  int set_xattr(int directory, Name name, const std::string& key,
                const std::optional<std::string>& value) override {
    return wrapped_.set_xattr(directory, name, key, value);
  }

 private:
  Storage& wrapped_;
};

}  // namespace canny
