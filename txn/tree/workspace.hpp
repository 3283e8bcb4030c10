// The target as it will be after the commit: what stagers read and change.
#pragma once

#include <sys/statvfs.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

class File;
struct TreeContext;

struct InodeInfo {
  InodeId id = no_inode;
  Attributes attributes;
  bool is_new = false;     // made in this transaction
  bool is_direct = false;  // bypasses the transaction, so its attributes may change at any time
};

struct NamedInode {
  std::string name;
  InodeInfo inode;
};

struct NewInode {
  uint32_t mode = 0;   // type and permissions
  uint32_t umask = 0;  // applied unless the directory has a default ACL
  uint64_t device = 0;
  std::string link_text;
  std::optional<uint32_t> uid;  // of the caller, if not this process's
  std::optional<uint32_t> gid;
};

enum class RenameMode { replace, no_replace, exchange };
enum class Access { read, write, append };

// A file outside the transaction whose bytes the shipper reads in place.
struct SourceFile {
  // Called from any thread, perhaps several times. It throws IoError if the file is gone or has changed.
  std::function<Descriptor()> open;
  uint64_t size = 0;
  bool may_have_holes = false;
};

// An open regular file. It ships when its last writer closes it, and earlier if it is large.
class OpenFile {
 public:
  OpenFile(OpenFile&& other) noexcept;
  OpenFile& operator=(OpenFile&&) = delete;
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  [[nodiscard]] InodeId id() const { return id_; }
  // The file on the target, if it bypasses the transaction.
  [[nodiscard]] const File* direct() const { return direct_.get(); }

  // Short only at the end of the file.
  [[nodiscard]] size_t read(uint64_t offset, std::span<char> buffer) const;
  // Waits while scratch is full. What is skipped over stays a hole.
  void write(uint64_t offset, std::string_view bytes) const;
  void punch(uint64_t offset, uint64_t length) const;
  // As lseek with SEEK_DATA or SEEK_HOLE; nothing stands for ENXIO.
  [[nodiscard]] std::optional<uint64_t> seek(uint64_t offset, int whence) const;
  // Replaces the contents without reading them yet.
  void fill_from(SourceFile source) const;
  // Notes that a writer closed a descriptor now, for those who learn of the last close only later.
  void note_close() const;
  // Notes that the job reads a file which it has opened for writing too, and so sees its present version.
  void note_read() const;

 private:
  friend class Workspace;
  // The tree must be locked.
  OpenFile(TreeContext& context, InodeId id, Access access, std::shared_ptr<const File> direct);

  TreeContext* context_;
  InodeId id_;
  Access access_;
  std::shared_ptr<const File> direct_;
};

// Any thread may call. A call that a file system would refuse throws IoError with the same errno. Changes
// touch only memory and scratch; the first look at something that already existed waits for the target.
// Symlinks are never followed. Permissions are checked only as far as the commit depends on them: a
// directory that existed must be writable, or have been made so with set_attributes().
//
// An id stays valid while its node has a name, is open, or is pinned.
class Workspace : Immovable {
 public:
  explicit Workspace(TreeContext& context) : context_(context) {}

  [[nodiscard]] std::optional<InodeInfo> lookup(InodeId directory, std::string_view name);
  [[nodiscard]] InodeInfo stat(InodeId id);
  // In byte order, without `.` and `..`.
  [[nodiscard]] std::vector<NamedInode> list(InodeId directory);
  [[nodiscard]] InodeId parent_of(InodeId directory);
  [[nodiscard]] std::string read_link(InodeId id);
  // One of the node's names, relative to the target.
  [[nodiscard]] std::string path_of(InodeId id);
  // True if a file of this name would bypass the transaction, and so may appear at any time.
  [[nodiscard]] bool would_be_direct(InodeId directory, std::string_view name);
  [[nodiscard]] bool has_direct_files() const;
  [[nodiscard]] struct statvfs stat_file_system();

  InodeInfo make(InodeId directory, std::string_view name, const NewInode& what);
  // Makes a regular file and opens it in one step, so that it cannot ship empty.
  [[nodiscard]] OpenFile create(InodeId directory, std::string_view name, const NewInode& what,
                                Access access);
  InodeInfo link(InodeId id, InodeId directory, std::string_view name);
  void unlink(InodeId directory, std::string_view name);
  void remove_directory(InodeId directory, std::string_view name);
  // Removes an entry and whatever lies below it at the commit, without looking inside.
  void remove_tree(InodeId directory, std::string_view name);
  void rename(InodeId directory, std::string_view name, InodeId new_directory, std::string_view new_name,
              RenameMode mode);

  // Set them before the last writer closes the file, and they cost no extra visit to the target.
  InodeInfo set_attributes(InodeId id, const AttributeChange& change);
  InodeInfo resize(InodeId id, uint64_t size);
  // As resize(), but it never shrinks the file, whatever other writers do meanwhile.
  void grow(InodeId id, uint64_t size);
  [[nodiscard]] std::optional<std::string> get_xattr(InodeId id, const std::string& key);
  [[nodiscard]] std::vector<std::string> list_xattrs(InodeId id);

  // Looks at an old file afresh, before it is opened for writing or resized by somebody who cached its size.
  // ESTALE means that somebody else changed the file since it was looked up: look it up again.
  void revalidate(InodeId id, Access access);
  // An open for reading revalidates by itself.
  [[nodiscard]] OpenFile open(InodeId id, Access access);
  [[nodiscard]] std::vector<InodeId> files_being_written();

  // False if the node is already gone.
  [[nodiscard]] bool pin(InodeId id);
  void unpin(InodeId id, uint64_t count);

 private:
  TreeContext& context_;
};

}  // namespace canny
