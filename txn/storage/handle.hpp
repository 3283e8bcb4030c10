// Open files and directories on the target. These classes call Storage, and throw an IoError for each
// failure. Any thread may call them. Nothing that they write is durable before a sync, unless a comment says
// so.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/base/basics.hpp"
#include "txn/storage/storage.hpp"

namespace canny {

// Describes a range of bytes in a file.
struct Extent {
  uint64_t offset = 0;
  uint64_t length = 0;

  [[nodiscard]] uint64_t end() const { return offset + length; }
};

// Maps the name of each extended attribute to its value.
using Xattrs = std::map<std::string, std::string>;

// Reads and sets the attributes of one entry of an open directory, or of an open file if the name is empty.
// The handle does not own the file descriptor, which must stay open while the handle is used.
class MetadataHandle {
 public:
  MetadataHandle(Storage& storage, int fd, std::string name)
      : storage_(&storage), fd_(fd), name_(std::move(name)) {}

  // If the entry does not exist, find() returns std::nullopt and stat() throws.
  [[nodiscard]] std::optional<Attributes> find(Freshness freshness = Freshness::cached) const;
  [[nodiscard]] Attributes stat(Freshness freshness = Freshness::cached) const;
  // Tests with a fresh stat whether the entry exists.
  [[nodiscard]] bool exists() const { return find(Freshness::fresh).has_value(); }
  // Returns true if the effective user has all permissions in `access` (R_OK, W_OK and X_OK).
  [[nodiscard]] bool allows(int access) const;

  // Returns std::nullopt if the attribute is not set, or if the file system has no extended attributes.
  [[nodiscard]] std::optional<std::string> xattr(const std::string& key) const;
  // Returns all extended attributes that the caller has permission to read.
  [[nodiscard]] Xattrs xattrs() const;
  // Returns true if the file system supports this attribute, whether or not it is set.
  [[nodiscard]] bool supports_xattr(const std::string& key) const;

  void set_permissions(uint32_t permissions) const;
  // Sets the attributes in such an order that no call undoes an earlier one. For example, it sets the mode
  // after the owner, because a chown clears the setuid bit. It is safe to repeat this function.
  void apply(const AttributeChange& change) const;
  // Works like apply(), but only warns if the target refuses a change of owner or group, as it does under
  // root squash. Without canny, the job's own chown would have failed. That is no reason to lose the job's
  // output.
  void apply_if_permitted(AttributeChange change) const;

 private:
  void apply_ownership_and_access(const AttributeChange& change) const;
  void apply_times(const AttributeChange& change) const;
  void throw_if_failed(int result, std::string_view action) const;

  Storage* storage_;
  int fd_;
  std::string name_;
};

// Owns a file descriptor that was opened through a Storage. The destructor closes it, and ignores any error.
class Handle {
 public:
  // The name is used only in error messages.
  Handle(Storage& storage, int fd, std::string name) : storage_(&storage), fd_(fd), name_(std::move(name)) {}
  Handle(Handle&& other) noexcept;
  Handle& operator=(Handle&& other) noexcept;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle();

  [[nodiscard]] int fd() const { return fd_; }
  // Closes the descriptor, and throws if that fails. A writer must call this function and not rely on the
  // destructor, because NFS may report a lost write only when the file is closed.
  void close();
  // Syncs a directory, or a file whose data was not written. If the file system does not support that sync,
  // canny assumes that it needs none, and the function succeeds.
  void sync_attributes() const;

 protected:
  [[nodiscard]] Storage& storage() const { return *storage_; }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  Storage* storage_;
  int fd_;
  std::string name_;
};

// Reads and writes an open file. Each call gives its own offset.
class File : public Handle {
 public:
  using Handle::Handle;

  [[nodiscard]] MetadataHandle metadata() const { return {storage(), fd(), ""}; }

  // Returns the number of bytes read, which is less than the buffer's size only at the end of the file.
  [[nodiscard]] size_t read(uint64_t offset, std::span<char> buffer) const;
  // Makes a single read, which may be short anywhere. Use it for O_DIRECT, which forbids a read that
  // continues from the middle of a page.
  [[nodiscard]] size_t read_some(uint64_t offset, std::span<char> buffer) const;
  [[nodiscard]] std::string read_all() const;
  // Returns the ranges within `extent` that are not holes. If the file system cannot report holes, the whole
  // extent counts as data.
  [[nodiscard]] std::vector<Extent> data_extents(Extent extent) const;
  // Returns only the first of those ranges, or std::nullopt if there is none.
  [[nodiscard]] std::optional<Extent> first_data_extent(Extent extent) const;

  // Sets a function that runs before each call that changes the file's data or size. The function may throw
  // to prevent the call.
  void set_write_guard(std::function<void()> guard) { write_guard_ = std::move(guard); }
  // Writes all of the bytes.
  void write(uint64_t offset, std::string_view bytes) const;
  void truncate(uint64_t size) const;
  // Punches a hole, or writes zeros if the file system cannot punch holes. The file's size does not change.
  void zero_range(Extent extent) const;
  // Copies an extent of `source` to `offset` in this file. Where the source has a hole, this file is
  // unchanged.
  void copy_from(const File& source, Extent extent, uint64_t offset) const;
  // Works like copy_from(), but also writes the zeros of holes. Use it where this file already has data,
  // because a file system may report zeros that were written to the source as a hole.
  void overwrite_from(const File& source, Extent extent, uint64_t offset) const;

  // Makes the file's data and attributes durable.
  void sync() const;
  // Asks the client to start sending the writes that it has buffered. This does not make them durable.
  void start_writeback() const;
  // Lets the client drop synced data from its page cache, where the data would count as the job's memory.
  void drop_cache(Extent extent) const;
  // Throws any error that close() would report, but leaves the file open.
  void flush() const;

  // Opens the file again, with as much access as is permitted. The result has advisory locks of its own.
  [[nodiscard]] File reopen_for_locking() const;
  // These two work like Storage's functions of the same names. Each returns 0 or an errno, since a conflict
  // with another lock is no failure.
  [[nodiscard]] int lock_range(int command, struct flock& range) const {
    return -storage().lock_range(fd(), command, range);
  }
  [[nodiscard]] int lock_file(int how) const { return -storage().lock_file(fd(), how); }

 private:
  std::function<void()> write_guard_;
};

// canny treats these file systems specially, because no probe from a single client can detect how they
// differ.
enum class FileSystem : uint8_t { unknown, nfs, lustre, beegfs, fuse, other };

// Lists and changes the entries of an open directory.
//
// On a network file system, a call that changes a name may take effect and still report an error. So after an
// error, each function that changes a name checks the result on the target, and throws only if the change is
// not there. For example, unlink() succeeds after any error if the name no longer exists.
class Directory : public Handle {
 public:
  Directory(Storage& storage, int fd, std::string name)
      : Directory(storage, fd, std::move(name), std::make_shared<KnownFileSystem>()) {}
  static Directory open(Storage& storage, const Path& path);

  // Returns a second handle for this directory, whose calls go to another Storage.
  [[nodiscard]] Directory reopen(Storage& through) const;
  [[nodiscard]] MetadataHandle metadata() const { return at("."); }
  [[nodiscard]] MetadataHandle at(const std::string& entry) const { return {storage(), fd(), entry}; }
  [[nodiscard]] std::vector<DirectoryItem> list() const;
  // Returns the text of a symlink, or std::nullopt if the entry does not exist.
  [[nodiscard]] std::optional<std::string> read_link(const std::string& entry) const;
  [[nodiscard]] struct statvfs stat_file_system() const;
  // The answer costs a round trip, so a directory shares it with all directories that are opened through it.
  // Below a mount point, it may therefore describe the outer file system. But `nfs` is always right.
  [[nodiscard]] FileSystem file_system() const;
  // Returns how long this file system's client may answer from its cache even for Freshness::fresh. The time
  // is zero for most file systems.
  [[nodiscard]] Duration cache_lifetime() const;

  // If the entry is missing or is not a directory, find_directory() returns std::nullopt and open_directory()
  // throws.
  [[nodiscard]] std::optional<Directory> find_directory(const std::string& entry) const;
  [[nodiscard]] Directory open_directory(const std::string& entry) const;
  [[nodiscard]] File open_file(const std::string& entry, int flags, uint32_t permissions = 0) const;
  // Opens a file that the caller owns, even if the file's mode forbids that. The function then adds the
  // missing permissions, opens the file, and restores the mode.
  [[nodiscard]] File open_own_file(const std::string& entry, int flags) const;

  // These three functions also succeed if the entry already exists with the same type, and for a symlink with
  // the same text.
  void make_directory(const std::string& entry, uint32_t permissions) const;
  void make_symlink(const std::string& entry, const std::string& text) const;
  void make_special(const std::string& entry, uint32_t mode, uint64_t device) const;

  // Creates a hard link. Returns false if the file system refuses such a link. Any existing entry with the
  // new name counts as success, so the new name must be one that no other program would create.
  [[nodiscard]] bool link(const std::string& entry, const Directory& to, const std::string& new_entry) const;

  // `presumed` means that the call reported an error, but the old name is missing and the new name exists.
  // The rename has then probably happened. But it is also possible that somebody deleted the entry, and that
  // the new name still belongs to another file.
  enum class Renamed { certainly, presumed };
  Renamed rename(const std::string& entry, const Directory& to, const std::string& new_entry) const;

  // Copies an entry that is not a directory, with its mode and times. The new name must not exist. The copy
  // of a regular file is synced, but the directory `to` is not.
  void copy(const std::string& entry, const Directory& to, const std::string& new_entry) const;

  // These two functions also succeed if the entry does not exist.
  void unlink(const std::string& entry) const;
  void remove_directory(const std::string& entry) const;

  // Makes the changes to the directory's entries durable. It does nothing if the caller has no permission to
  // read the directory.
  void sync() const;
  // Sends all writes that this client has cached for the file system. Success does not prove that they
  // arrived.
  void sync_file_system() const;

 private:
  struct KnownFileSystem {
    std::atomic<FileSystem> type = FileSystem::unknown;
    std::atomic<uint64_t> nfs_device = 0;
  };

  Directory(Storage& storage, int fd, std::string name, std::shared_ptr<KnownFileSystem> file_system)
      : Handle(storage, fd, std::move(name)), file_system_(std::move(file_system)) {}

  std::shared_ptr<KnownFileSystem> file_system_;
};

}  // namespace canny
