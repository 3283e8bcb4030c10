// The records that the change tree is made of. The tree's lock guards every field.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "txn/storage/handle.hpp"
#include "txn/tree/content.hpp"
#include "txn/workspace.hpp"

namespace canny {

struct Node;

// One entry of a directory.
struct Name {
  Node* directory = nullptr;
  std::string_view text;  // its key in the directory
  Node* node = nullptr;
  Name* next = nullptr;  // another name of the same node
  bool on_disk = false;  // the target had this very entry before the transaction
  bool is_temp = false;
  bool unseen = false;  // was removed without a look at it
};
using Names = std::map<std::string, Name, std::less<>>;

// What only a directory has.
struct Folder {
  Names names;
  Names gone;  // entries on the target that were removed or renamed

  // What is known of the target's other entries.
  std::set<std::string, std::less<>> unfetched;  // exist
  std::set<std::string, std::less<>> absent;     // do not; unused once it is listed
  uint32_t slow_lookups = 0;                     // since the client's cache was last filled
  bool was_scouted = false;
  bool is_revalidated = false;  // the client has dropped the names that it had cached before the job
  bool is_listed = false;
  bool is_loading = false;
  bool was_read = false;  // by the writer, who may be walking the tree

  bool has_set_time = false;  // from before a checkpoint, and no entry has come or gone since

  // Known once it is probed, before the first change in it.
  bool is_probed = false;
  bool is_writable = false;  // on the target as it stands
  bool has_default_acl = false;
  uint64_t device = 0;
  // Known before the first entry is made in it. With a value, the server ignores the umask and applies this
  // mask.
  bool is_umask_probed = false;
  std::optional<uint16_t> inherited_permissions;
  // Its staged copy would hand down another group or ACL than it does, so new entries are given theirs.
  bool sets_group = false;
  bool sets_acl = false;

  // The staged copy, or the directory itself if it is old.
  std::map<std::string, Node*, std::less<>> occupants;  // staged under a name that may now be another's
  size_t staged_count = 0;
  std::vector<NodeId> pens;  // hidden subdirectories that share out its creates
  Node* pen_of = nullptr;
  bool is_logged = false;     // the manifest knows where it is
  bool is_announced = false;  // the manifest durably says that slots may lie here
  bool needs_sync = false;
  bool is_missing =
      false;  // somebody has removed or renamed this old directory, so its entries are staged in the root
};

// Which of a node's attributes were asked for, and so must be put on the target.
struct Wanted {
  bool permissions = false;
  bool uid = false;
  bool gid = false;
  bool accessed = false;
  bool modified = false;
};

struct StagedPlace {
  Node* directory = nullptr;
  std::string name;

  explicit operator bool() const { return directory != nullptr; }
  bool operator==(const StagedPlace&) const = default;
};

// What few nodes need.
struct Extras {
  StagedPlace lies_at;  // of an old node that a job's first node has staged or moved, and not yet published
  std::optional<std::string> link_text;
  std::optional<Xattrs> xattrs;  // all of them, once known
  XattrChanges xattr_changes;
  std::shared_ptr<const File> original;  // for reading, while the node is open
  std::shared_ptr<const File> staged;
  std::string tail;  // the last, partial page as of a checkpoint
  // The file as the job first saw it, if somebody has changed it since and the job has read none of the
  // change.
  std::shared_ptr<const Attributes> first_seen;
  std::optional<uint8_t>
      granted;  // what the server lets this user do, if that is more than the mode says; or 0
  std::vector<std::pair<Access, std::weak_ptr<const File>>> direct_files;  // open on a direct file
};

// A node's hidden copy on the target. For an old file it holds only what was written.
struct Staging {
  StagedPlace place;
  std::unique_ptr<StagedPlace> destination;  // of a rename that has begun, and may or may not have happened
  uint32_t moves = 0;                        // odd while its name is changing
  bool is_unsure = false;                    // its creation has not been seen to succeed
  bool is_stale = false;                     // its size or attributes are behind
  bool is_replacement = false;               // has the attributes of the old file that it stands for

  bool is_queued = false;
  bool is_busy = false;
  bool is_lingering = false;  // open, and waiting for more bytes
  bool is_overdue = false;    // has lingered long enough
  bool was_hedged = false;

  NodeId rival = no_node;  // another node that is staging the same bytes, in case it is quicker
  uint32_t shipped_at_ms = 0;
  Duration transfer_time{};
};

// What a node adds to the transaction's statistics at present.
struct Share {
  uint64_t bytes = 0;
  uint64_t backlog_bytes = 0;
  uint32_t entries = 0;
  bool is_removed = false;
};

// A file, directory or link. An old one existed on the target before the transaction, and a new one did not.
struct Node {
  NodeId id = no_node;
  Attributes attributes;             // as the writer sees them
  Name* names = nullptr;             // a list; of a new node, the first that is not temp ships
  Name* origin = nullptr;            // where an old node is on the target
  std::unique_ptr<Attributes> seen;  // an old node as it was found
  std::unique_ptr<Folder> folder;
  std::unique_ptr<Content> content;  // none if the bytes are all in the original, or all staged
  std::unique_ptr<Extras> extras;
  Staging staging;
  Share share;

  uint64_t pins = 0;
  uint64_t closed_as = 0;   // its place in the order in which files were closed
  uint64_t changed_as = 0;  // the place of its latest change among all
  uint32_t opens = 0;
  uint32_t writers = 0;
  uint32_t overwriters = 0;  // those that do not just append
  uint16_t creation_mode = 0;
  Wanted wanted;
  bool is_edited = false;        // an old file whose bytes were changed
  bool was_overwritten = false;  // changed, or opened to be, other than by appending
  bool is_direct = false;
  bool was_refreshed = false;   // stands for an old file that changed under the job
  bool is_revalidated = false;  // `seen` is known not to come from an old entry of the client's cache

  [[nodiscard]] bool is_old() const { return origin != nullptr; }
  [[nodiscard]] bool is_directory() const { return attributes.is_directory(); }
  [[nodiscard]] bool is_file() const { return attributes.is_file(); }
  [[nodiscard]] bool is_temp() const { return names != nullptr && lasting_name() == nullptr; }
  // Null for the root, and for a directory that was removed.
  [[nodiscard]] Node* parent() const { return names != nullptr ? names->directory : nullptr; }
  // The first name that the commit is to leave.
  [[nodiscard]] Name* lasting_name() const;

  // Where an old node other than the root is found on the target.
  [[nodiscard]] StagedPlace whereabouts() const;

  // The version of an old node that the job means to overwrite, move or remove.
  [[nodiscard]] const Attributes& version_known_to_job() const;
  // True if the only copy of some of a file's bytes was staged, and something has deleted it.
  [[nodiscard]] bool has_lost_bytes() const;
  Extras& extra();
  Content& ranges();
  [[nodiscard]] AttributeChange wanted_attributes() const;
  // True if the commit puts a new file in this old one's place, rather than patch it.
  [[nodiscard]] bool will_be_replaced() const;
  [[nodiscard]] bool may_be_replaced() const;
  // True for a new directory whose attributes would get in the way of staging, and so wait for the commit.
  [[nodiscard]] bool defers_attributes() const;
};

}  // namespace canny
