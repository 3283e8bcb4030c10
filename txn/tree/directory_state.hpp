// The fields that only a directory's inode has, grouped by the class that owns them. Other classes may read a
// group, but as a rule only its owner changes it.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/tree/dentry.hpp"
#include "txn/tree/packed_inode.hpp"

namespace canny {

// OriginalLoader owns this. It says what is known about the entries on the target that have no dentry yet.
struct LookupState {
  std::set<std::string, std::less<>> unfetched;  // These names exist, but their attributes are not known.
  std::set<std::string, std::less<>> absent;     // These names do not exist. A listing replaces this set.
  bool is_revalidated = false;  // The client has dropped the names that it had cached before the job began.
  bool is_listed = false;
  bool has_reported_miss = false;  // The writer may act on a miss, so that name must stay missing.
  bool is_loading = false;         // A thread is fetching all entries, and other threads wait for it.
};

// The prefetching code owns this.
struct PrefetchState {
  uint32_t slow_lookups = 0;  // This counts from the last time that a listing filled the client's cache.
  bool has_prefetched_subdirectories = false;
  bool was_read = false;  // The writer has listed the directory, and may be walking the tree.
};

// These properties decide which changes the directory allows, and what its new entries inherit. A new
// directory takes them from its parent. For an old one, OriginalLoader probes them before the first change.
struct DirectoryProperties {
  bool is_probed = false;
  bool is_writable = false;  // This describes the directory as it is on the target now.
  bool has_default_acl = false;
  uint64_t device = 0;

  // This probe runs before the first entry is created. If `inherited_permissions` has a value, the server
  // ignores the umask and applies that mask instead.
  bool is_umask_probed = false;
  std::optional<uint16_t> inherited_permissions;

  // New entries would inherit the wrong group or ACL where they are staged, so canny sets those explicitly.
  bool sets_group = false;
  bool sets_acl = false;
};

// NameOperations owns this. It describes the entries that are staged in the directory's own staged copy, or
// in the directory itself if it is old.
struct StagedChildren {
  // These inodes are staged under a name that the writer may have given to another inode since.
  std::map<std::string, Inode*, std::less<>> occupants;
  size_t count = 0;
  bool needs_sync = false;
  // Another process has removed or renamed this old directory, so its entries are staged in the target's
  // root.
  bool is_directory_missing = false;
};

// The scheduler owns this. A shard is a hidden subdirectory that takes some of the creates of a full
// directory.
struct DirectoryShards {
  std::vector<InodeId> shards;
  Inode* shard_of = nullptr;  // This is set in a shard, and points to the directory that the shard serves.
};

// ManifestWriter owns this.
struct ManifestLogState {
  bool is_logged = false;       // The manifest has a record of the directory's location.
  bool may_hold_slots = false;  // The manifest has a synced record that says slots may be found here.
};

struct DirectoryState {
  // ChangeTree owns these three. Each known entry is in one of the first two, so use ChangeTree::find_name()
  // and ChangeTree::children(), which unpack entries as needed.
  DentryMap unpacked;
  PackedInodes packed;
  DentryMap removed;  // The writer has removed or renamed these original entries.

  // The writer set the directory's mtime before a checkpoint, and has added or removed no entry since.
  bool has_set_time = false;

  // In the tree of a part, the step coordinator's new directories count as old. This tells them apart.
  bool is_staged_by_coordinator = false;
  // The coordinator will move the entry that has such a directory's name on the target.
  bool is_name_taken_on_target = false;

  LookupState lookup;
  PrefetchState prefetch;
  DirectoryProperties properties;
  StagedChildren staged;
  DirectoryShards sharding;
  ManifestLogState manifest;

  [[nodiscard]] bool has_children() const { return !unpacked.empty() || !packed.empty(); }
  [[nodiscard]] bool has_child(std::string_view name) const {
    return unpacked.contains(name) || packed.contains(name);
  }
};

}  // namespace canny
