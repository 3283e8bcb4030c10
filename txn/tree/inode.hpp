// The in-memory record of one file, directory or link. Its fields are grouped by the class that owns them.
// Other classes may read a group, but as a rule only its owner changes it.
//
// An inode is "old" if it existed on the target before the transaction, and "new" otherwise.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "txn/storage/handle.hpp"
#include "txn/tree/dentry.hpp"
#include "txn/tree/directory_state.hpp"
#include "txn/tree/file_content.hpp"
#include "txn/tree/staging_state.hpp"
#include "txn/tree/tree_lock.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

// OriginalLoader owns this. It describes an old inode as it was found on the target.
struct OriginalState {
  Dentry* dentry = nullptr;  // The target has the inode under this name. It is null for a new inode.
  std::unique_ptr<Attributes> attributes;
  bool is_revalidated = false;  // The attributes are known not to be stale ones from the client's cache.
  bool was_refreshed = false;   // The inode replaces one whose file changed while the job was running.
  bool is_linked = false;       // OriginalLoader's table of hard links points to the inode.
};

// These are the attributes that must be set on the target. The file system chooses the others.
struct DirtyAttributes {
  bool permissions : 1 = false;
  bool uid : 1 = false;
  bool gid : 1 = false;
  bool accessed : 1 = false;
  bool modified : 1 = false;
};

// Workspace and OpenFile own this. It says what the writer has done to the inode.
struct ChangeState {
  uint64_t close_order = 0;  // A file that was closed later has a higher number.
  uint64_t sequence = 0;  // This is the value that ChangeTree::change_count had at the inode's latest change.
  uint16_t creation_mode = 0;
  DirtyAttributes dirty;
  bool is_edited = false;        // The writer has changed the bytes of this old file.
  bool was_overwritten = false;  // The file was changed, or opened for writing, other than to append.
  bool is_direct = false;        // Changes to the file bypass the transaction.
  bool is_touched = false;       // See ChangeTree::for_each_touched().
};

// Workspace and OpenFile own this.
struct ReferenceCounts {
  uint64_t pins = 0;      // The kernel's lookups and each InodePin keep the inode from being freed.
  uint32_t pointers = 0;  // This counts only the InodePins, which also keep the inode from being packed.
  uint32_t opens = 0;
  uint32_t writers = 0;
  uint32_t overwriters = 0;  // This counts the writers that did not open the file only to append.
};

// ChangeTree owns this. It is what the inode currently adds to the transaction's statistics.
struct InodeTotals {
  uint64_t bytes = 0;
  uint64_t backlog_bytes = 0;
  uint32_t entries = 0;
  bool is_removed = false;
};

// Few inodes need these fields, so they are allocated on first use.
struct RareFields {
  // OriginalLoader fills these in for an old inode, when they are first needed.
  std::optional<std::string> link_text;
  std::optional<Xattrs> xattrs;
  // These are the rwx bits that the server grants to this user.
  std::optional<uint8_t> granted;
  // This is the file as the job first saw it, if another process has changed the file since and the job has
  // read none of that change.
  std::shared_ptr<const Attributes> first_seen;

  // Workspace and OpenFile own these. The open files serve reads while the writer has the inode open.
  XattrChanges xattr_changes;
  std::shared_ptr<const File> open_original;
  std::shared_ptr<const File> open_staged;
  std::vector<std::pair<Access, std::weak_ptr<const File>>> direct_files;

  // A checkpoint stores the file's last, partial page here.
  std::string tail;

  // Hedger owns this. It names the other inode of a pair that are staging the same bytes.
  InodeId hedge_partner = no_inode;

  StagedChecksum checksum;

  // In a job on several nodes, this is where the coordinator has staged or moved an inode that is old from
  // this node's point of view, but is not published yet.
  StagedLocation base_location;
};

// Put a new field in RareFields unless most inodes need it. PackedInode must either store the field, or
// refuse an inode that uses it.
struct Inode {
  InodeId id = no_inode;
  Attributes attributes GUARDED_BY(tree_mutex);  // These are the attributes that the writer sees.
  // A new inode ships under the first name in this list that is not temporary.
  Dentry* names GUARDED_BY(tree_mutex) = nullptr;
  std::unique_ptr<DirectoryState> dir GUARDED_BY(tree_mutex);  // Only a directory has this.
  // This is null if all of the file's bytes are in the original, or if all are in the staged copy.
  std::unique_ptr<FileContent> content GUARDED_BY(tree_mutex);
  std::unique_ptr<RareFields> rare GUARDED_BY(tree_mutex);

  OriginalState original GUARDED_BY(tree_mutex);
  ChangeState change GUARDED_BY(tree_mutex);
  ReferenceCounts references GUARDED_BY(tree_mutex);
  InodeTotals totals GUARDED_BY(tree_mutex);
  StagingState staging GUARDED_BY(tree_mutex);
  ScheduleState schedule GUARDED_BY(tree_mutex);
  TransferStatistics transfer_stats GUARDED_BY(tree_mutex);

  [[nodiscard]] bool is_old() const REQUIRES(tree_mutex) { return original.dentry != nullptr; }
  [[nodiscard]] bool is_directory() const REQUIRES(tree_mutex) { return attributes.is_directory(); }
  [[nodiscard]] bool is_file() const REQUIRES(tree_mutex) { return attributes.is_file(); }
  [[nodiscard]] bool is_temp() const REQUIRES(tree_mutex) {
    return names != nullptr && committed_name() == nullptr;
  }
  [[nodiscard]] InodeId hedge_partner() const REQUIRES(tree_mutex) {
    return rare ? rare->hedge_partner : no_inode;
  }
  // Returns null for the root, and for a directory that was removed.
  [[nodiscard]] Inode* parent() const REQUIRES(tree_mutex) {
    return names != nullptr ? names->directory : nullptr;
  }
  // Returns the first name that will exist after the commit, or null if there is none.
  [[nodiscard]] Dentry* committed_name() const REQUIRES(tree_mutex);

  // Returns where an old inode is on the target now. The inode must not be the root.
  [[nodiscard]] StagedLocation current_location() const REQUIRES(tree_mutex);

  // Returns the version of an old inode that the job means to overwrite, move or remove.
  [[nodiscard]] const Attributes& version_known_to_job() const REQUIRES(tree_mutex);
  // Returns true if some of a file's bytes were only in its staged copy, and that copy has been deleted.
  [[nodiscard]] bool has_lost_bytes() const REQUIRES(tree_mutex);
  [[nodiscard]] AttributeChange dirty_attributes() const REQUIRES(tree_mutex);

  // The commit replaces an old file with a new one if the job did more than append to it, and none of its
  // original bytes are still needed. The new file must also be able to take the old one's place: this user
  // owns the file, is in its group and may write to its directory, the file has no other hard link, and all
  // of its ids exist in this user namespace. In all other cases, the commit patches the file in place.
  [[nodiscard]] bool will_be_replaced() const REQUIRES(tree_mutex);
  // This is the same test, without the condition on the original bytes.
  [[nodiscard]] bool may_be_replaced() const REQUIRES(tree_mutex);
  // Returns true for a new directory whose attributes would prevent staging in it, such as mode 0555. The
  // commit sets those attributes.
  [[nodiscard]] bool defers_attributes() const REQUIRES(tree_mutex);

  // These allocate `rare` or `content` if it is null.
  RareFields& rare_fields() REQUIRES(tree_mutex);
  FileContent& file_content() REQUIRES(tree_mutex);
};

}  // namespace canny
