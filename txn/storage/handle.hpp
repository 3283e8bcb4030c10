// Open files and directories on the target. Every failure is an IoError; any thread may call.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "txn/storage/storage.hpp"

namespace canny {

struct Extent {
  uint64_t offset = 0;
  uint64_t length = 0;

  [[nodiscard]] uint64_t end() const { return offset + length; }
};

using Xattrs = std::map<std::string, std::string>;

// The attributes of an open file, or of one entry of an open directory. It borrows the descriptor.
class MetadataHandle {
 public:
  MetadataHandle(Storage& storage, int fd, std::string name)
      : storage_(&storage), fd_(fd), name_(std::move(name)) {}

  [[nodiscard]] std::optional<Attributes> find(Freshness freshness = Freshness::cached) const;
  [[nodiscard]] Attributes stat(Freshness freshness = Freshness::cached) const;
  [[nodiscard]] bool exists() const { return find(Freshness::fresh).has_value(); }
  [[nodiscard]] bool allows(int access) const;
  // A file system without xattrs has none.
  [[nodiscard]] std::optional<std::string> xattr(const std::string& key) const;
  [[nodiscard]] Xattrs xattrs() const;
  [[nodiscard]] bool supports_xattr(const std::string& key) const;

  void set_permissions(uint32_t permissions) const;
  // Makes the calls that the change needs, in an order in which none undoes another. Safe to repeat.
  void apply(const AttributeChange& change) const;
  // The same, but a refused change of owner or group is only a warning. The job's own call would have failed,
  // as on a target that squashes root, and that is no reason to lose its output.
  void apply_if_permitted(AttributeChange change) const;

 private:
  void apply_ownership_and_access(const AttributeChange& change) const;
  void apply_times(const AttributeChange& change) const;
  void check(int result, std::string_view action) const;

  Storage* storage_;
  int fd_;
  std::string name_;
};

class Handle {
 public:
  Handle(Storage& storage, int fd, std::string name) : storage_(&storage), fd_(fd), name_(std::move(name)) {}
  Handle(Handle&& other) noexcept;
  Handle& operator=(Handle&& other) noexcept;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle();

  [[nodiscard]] int fd() const { return fd_; }
  // Writers call this rather than rely on the destructor: NFS may report a lost write only now.
  void close();
  // For a directory, or a file that was not written. A file system that has no such call needs none.
  void sync_attributes() const;

 protected:
  [[nodiscard]] Storage& storage() const { return *storage_; }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  Storage* storage_;
  int fd_;
  std::string name_;  // for messages
};

class File : public Handle {
 public:
  using Handle::Handle;

  [[nodiscard]] MetadataHandle metadata() const { return {storage(), fd(), ""}; }
  // Short only at the end of the file.
  [[nodiscard]] size_t read(uint64_t offset, std::span<char> buffer) const;
  [[nodiscard]] std::string read_all() const;
  // The parts of the extent that are not holes.
  [[nodiscard]] std::vector<Extent> data_within(Extent extent) const;
  [[nodiscard]] std::optional<Extent> first_data_within(Extent extent) const;

  // The guard runs before each call that changes the file's bytes or size, and may throw to prevent it.
  void set_write_guard(std::function<void()> guard) { write_guard_ = std::move(guard); }
  void write(uint64_t offset, std::string_view bytes) const;
  void truncate(uint64_t size) const;
  // Makes a hole, or writes zeros where the file system cannot. The size stays.
  void erase(Extent extent) const;
  // Copies the data in an extent of another file to `offset`, skipping its holes.
  void copy_from(const File& source, Extent extent, uint64_t offset) const;
  // The same for every byte, since a file system may report written zeros as a hole.
  void overwrite_from(const File& source, Extent extent, uint64_t offset) const;
  void sync() const;
  // Asks a client that holds written bytes back to start sending them. It proves nothing.
  void start_writeback() const;
  // Lets the client forget its copy of synced bytes, which would count against the job's memory.
  void drop_cache(Extent extent) const;
  // Reports what a close would, and stays open.
  void flush() const;

 private:
  std::function<void()> write_guard_;
};

// A call that changes a name and reports failure may still have happened, so these look before they throw.
class Directory : public Handle {
 public:
  using Handle::Handle;
  static Directory open(Storage& storage, const Path& path);

  [[nodiscard]] Directory reopen(Storage& through) const;
  [[nodiscard]] MetadataHandle metadata() const { return at("."); }
  [[nodiscard]] MetadataHandle at(const std::string& entry) const { return {storage(), fd(), entry}; }
  [[nodiscard]] std::vector<DirectoryItem> list() const;
  [[nodiscard]] std::optional<std::string> read_link(const std::string& entry) const;
  [[nodiscard]] struct statvfs stat_file_system() const;
  // How long this client may answer from its cache even when asked for fresh facts. Zero for most.
  [[nodiscard]] Duration cache_lifetime() const;

  // Nothing if there is no directory of that name.
  [[nodiscard]] std::optional<Directory> find_directory(const std::string& entry) const;
  [[nodiscard]] Directory open_directory(const std::string& entry) const;
  [[nodiscard]] File open_file(const std::string& entry, int flags, uint32_t permissions = 0) const;
  // Opens a file of the caller's whatever its mode says, and leaves the mode as it was.
  [[nodiscard]] File open_own_file(const std::string& entry, int flags) const;

  // An existing directory, or a symlink with the same text, counts as success.
  void make_directory(const std::string& entry, uint32_t permissions) const;
  void make_symlink(const std::string& entry, const std::string& text) const;
  void make_special(const std::string& entry, uint32_t mode, uint64_t device) const;
  // The new name must be one that nobody else would make. False if the file system refuses such a link.
  [[nodiscard]] bool link(const std::string& entry, const Directory& to, const std::string& new_entry) const;
  // `presumed` means that the call failed, but the old name is gone and the new one exists. That is also how
  // things look if somebody deleted the entry, and the new name is still another file's.
  enum class Renamed { certainly, presumed };
  Renamed rename(const std::string& entry, const Directory& to, const std::string& new_entry) const;
  // Copies anything but a directory to a name that is free, with its mode and times. A file is synced.
  void copy(const std::string& entry, const Directory& to, const std::string& new_entry) const;
  // An absent name counts as success.
  void unlink(const std::string& entry) const;
  void remove_directory(const std::string& entry) const;
  void sync() const;
  // Sends off all that this client has cached for the file system. It is no proof of arrival.
  void sync_file_system() const;
};

}  // namespace canny
