// The workspace shows the target as it will be after the commit. It is the interface through which every
// stager reads and changes a transaction.
#pragma once

#include <sys/statvfs.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

class Block;
struct TreeContext;

struct InodeInfo {
  InodeId id = no_inode;
  Attributes attributes;
  bool is_new = false;     // The entry was created in this transaction.
  bool is_direct = false;  // The file bypasses the transaction, so its attributes may change at any time.
};

struct NamedInode {
  std::string name;
  InodeInfo inode;
};

struct NewInode {
  uint32_t mode = 0;   // This holds the type and the permissions.
  uint32_t umask = 0;  // This applies unless the directory has a default ACL.
  uint64_t device = 0;
  std::string link_text;
  std::optional<uint32_t> uid;  // Set these if the caller's ids differ from this process's.
  std::optional<uint32_t> gid;
};

enum class RenameMode { replace, no_replace, exchange };
enum class Access { read, write, append };

// A file outside the transaction. The shipper reads its bytes from there, so they never pass through scratch.
struct SourceFile {
  // Any thread may call this, several times. It throws IoError if the file has been deleted or changed.
  std::function<File()> open;
  uint64_t size = 0;
  bool may_have_holes = false;
};

// An open regular file. The file ships when its last writer closes it, or earlier if it is large.
class OpenFile {
 public:
  OpenFile(OpenFile&& other) noexcept;
  OpenFile& operator=(OpenFile&&) = delete;
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  [[nodiscard]] InodeId id() const { return id_; }
  // Returns the file on the target if it bypasses the transaction, and otherwise null.
  [[nodiscard]] const File* direct() const { return direct_.get(); }

  // Returns the number of bytes read, which is less than the buffer holds only at the end of the file.
  [[nodiscard]] size_t read(uint64_t offset, std::span<char> buffer) const;
  // This waits while scratch is full. A range that is never written stays a hole.
  void write(uint64_t offset, std::string_view bytes) const;
  void punch(uint64_t offset, uint64_t length) const;
  // This works like lseek with SEEK_DATA or SEEK_HOLE. It returns nothing where lseek fails with ENXIO.
  [[nodiscard]] std::optional<uint64_t> seek(uint64_t offset, int whence) const;
  // Replaces the contents with those of the source, which is read later, when the file ships.
  void fill_from(SourceFile source) const;
  // Replaces an extent of a new file with the bytes that the block has at the same offsets.
  void assign(Extent extent, std::shared_ptr<const Block> block) const;
  // Records that a writer has just closed a descriptor. The file that was closed last is published last, and
  // FUSE reports the final close too late to give that order.
  void note_close() const;
  // Does the same for a close that a stager finds later. The time orders it among the closes in other
  // targets.
  void note_close_at(Timestamp time) const;
  // Records that the job is reading a file which it opened for writing too, and so sees the current version.
  void note_read() const;

 private:
  friend class Workspace;
  // The caller must hold the tree lock.
  OpenFile(TreeContext& context, InodeId id, Access access, std::shared_ptr<const File> direct);

  TreeContext* context_;
  InodeId id_;
  Access access_;
  std::shared_ptr<const File> direct_;
};

// Any thread may call. A call that a file system would refuse throws IoError with the same errno. Changes go
// only to memory and scratch, but the first lookup of an old entry waits for the target.
//
// Symbolic links are never followed. Permissions are checked only as far as the commit depends on them: an
// old directory must be writable, or must have been made writable with set_attributes().
//
// An id stays valid while its inode has a name, is open, or is pinned. forget() is the exception.
class Workspace : Immovable {
 public:
  explicit Workspace(TreeContext& context) : context_(context) {}

  enum class Pin { no, yes };
  [[nodiscard]] std::optional<InodeInfo> lookup(InodeId directory, std::string_view name, Pin pin = Pin::no);
  [[nodiscard]] InodeInfo stat(InodeId id);
  // Returns the entries in byte order, without `.` and `..`.
  [[nodiscard]] std::vector<NamedInode> list(InodeId directory);
  // Returns the directory of one of the inode's names, or the inode itself if it has no name.
  [[nodiscard]] InodeId parent_of(InodeId id);
  // Returns the rwx bits that the target grants to this process on another user's entry.
  [[nodiscard]] uint32_t granted_access(InodeId id);
  [[nodiscard]] std::string read_link(InodeId id);
  // Returns one of the inode's paths, relative to the target.
  [[nodiscard]] std::string path_of(InodeId id);
  // Returns true if a file of this name would bypass the transaction. Such a file may appear at any time.
  [[nodiscard]] bool would_be_direct(InodeId directory, std::string_view name);
  [[nodiscard]] bool has_direct_files() const;
  [[nodiscard]] struct statvfs stat_file_system();

  // Fetches from the target what a change of this directory's entries depends on. Once the directory has been
  // listed too, no such change waits for the target.
  void prepare_for_changes(InodeId directory);
  InodeInfo make(InodeId directory, std::string_view name, const NewInode& what);
  // Creates a regular file and opens it in one step, so that the file cannot ship while it is still empty.
  [[nodiscard]] OpenFile create(InodeId directory, std::string_view name, const NewInode& what,
                                Access access);
  // Adds a mount point, or a directory that leads to one, under a name that is free. It is not published,
  // unless it is a directory that gets an entry that is. It needs no permission, and changes no time.
  InodeId add_placeholder(InodeId directory, std::string_view name, const NewInode& what);
  InodeInfo link(InodeId id, InodeId directory, std::string_view name);
  void unlink(InodeId directory, std::string_view name);
  void remove_directory(InodeId directory, std::string_view name);
  // Removes an entry without listing it. The commit removes whatever is below the entry at that time.
  void remove_tree(InodeId directory, std::string_view name);
  void rename(InodeId directory, std::string_view name, InodeId new_directory, std::string_view new_name,
              RenameMode mode);

  // These two are for the shared directory, whose entries are on the target already. An adopted entry is its
  // own staged copy, and the commit renames it from where it is. The caller must have synced it.
  //
  // Adds a directory that is not published, but holds entries to adopt. The commit deletes it with all that
  // remains in it. `holder` is the result of an earlier call, or the root for the shared directory itself.
  [[nodiscard]] InodeId add_holder(InodeId holder, std::string_view name);
  // Adds to `directory` the entry that has this name in `holder`. For an entry of an adopted directory, the
  // two ids are the same. Each name of a file is adopted separately.
  InodeId adopt(InodeId directory, InodeId holder, std::string_view name, const Attributes& attributes,
                std::string link_text);

  // These let direct files work on several nodes. Call begin_step() before other nodes get a snapshot of the
  // tree, and end_step() when their parts are merged. A part calls only begin_step().
  //
  // Some add each entry that has changed to `stale`, as a directory and a name in it.
  using StaleNames = std::set<std::pair<InodeId, std::string>>;
  void begin_step();
  // Call this before a part is merged, with the paths at which it has changed direct files.
  void expect_direct_changes(const std::vector<std::string>& paths, StaleNames& stale);
  // When the last open step ends, the workspace shows all direct files of the other nodes.
  void end_step(StaleNames& stale);
  // Only records, for the receipt, that the job has changed this path outside the transaction.
  void note_direct_change(const std::string& path);

  // Attributes that are set before the last writer closes the file cost no extra transfer.
  InodeInfo set_attributes(InodeId id, const AttributeChange& change);
  InodeInfo resize(InodeId id, uint64_t size);
  // This is like resize(), but it never shrinks the file, even if other writers extend it at the same time.
  void grow(InodeId id, uint64_t size);
  [[nodiscard]] std::optional<std::string> get_xattr(InodeId id, const std::string& key);
  [[nodiscard]] std::vector<std::string> list_xattrs(InodeId id);

  // Fetches an old file's attributes from the server. A caller that has cached the file's size calls this
  // before it opens the file for writing or resizes it. ESTALE means that another process has changed the
  // file, and the caller must look the name up again.
  void revalidate(InodeId id, Access access);
  // An open for reading also revalidates the file.
  [[nodiscard]] OpenFile open(InodeId id, Access access);
  // Opens for reading a file that is open already, or throws. It does not revalidate the file, so the
  // writer does not count as having seen a newer version.
  [[nodiscard]] OpenFile open_again(InodeId id);
  [[nodiscard]] std::vector<InodeId> files_being_written();

  // Keeps an id valid until unpin(). Returns false if the inode has already been freed.
  [[nodiscard]] bool pin(InodeId id);
  void unpin(InodeId id, uint64_t count);
  // This is like unpin(), but it also ends the ids of unchanged entries, at or below this one, that are not
  // pinned. A caller that uses it must pin each entry as it looks the entry up.
  void forget(InodeId id, uint64_t count);

 private:
  TreeContext& context_;
};

}  // namespace canny
