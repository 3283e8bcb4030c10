// Loads old entries from the target into the tree, when the writer first needs them.
#pragma once

#include "txn/tree/inode_opener.hpp"
#include "txn/tree/lookup_prefetcher.hpp"

namespace canny {

// The destructor waits for prefetch tasks, so the caller must not hold the tree lock then.
class OriginalLoader : Immovable {
 public:
  OriginalLoader(ChangeTree& tree, InodeOpener& opener, OpenTarget& target)
      : tree_(tree), opener_(opener), target_(target) {
    tree.set_idle_handler([this]() REQUIRES(tree_mutex) { drop_forgotten(); });
  }

  // Looks up a name, on the target if the tree does not know it. Returns null if there is no such entry.
  Dentry* find(TreeLock& lock, Inode& directory, std::string_view text) REQUIRES(tree_mutex);
  // Loads all entries of a directory. If the writer seems to be walking the tree, subdirectories are loaded
  // in the background.
  void read_directory(TreeLock& lock, Inode& directory) REQUIRES(tree_mutex);
  [[nodiscard]] bool is_empty(TreeLock& lock, Inode& directory) REQUIRES(tree_mutex);
  // Fills in the directory's DirectoryProperties.
  void probe(TreeLock& lock, Inode& directory) REQUIRES(tree_mutex);

  // Finds out whether an inherited NFSv4 ACL overrides the umask in a directory. Call probe() first.
  void probe_umask(TreeLock& lock, Inode& directory) REQUIRES(tree_mutex);
  // Returns the rwx bits that the server grants to this user on an entry.
  uint32_t granted(TreeLock& lock, Inode& inode) REQUIRES(tree_mutex);
  // Returns the same bits if they exceed an old entry's mode. Otherwise it returns 0.
  uint32_t granted_beyond_mode(TreeLock& lock, Inode& inode) REQUIRES(tree_mutex);
  Xattrs& xattrs(TreeLock& lock, Inode& inode) REQUIRES(tree_mutex);
  const std::string& link_text(TreeLock& lock, Inode& inode) REQUIRES(tree_mutex);
  [[nodiscard]] bool supports_xattr(TreeLock& lock, const std::string& key) REQUIRES(tree_mutex);

  // Adds to the tree an entry that the caller has just seen on the target.
  Dentry& add_entry(Inode& directory, std::string_view text, const Attributes& attributes)
      REQUIRES(tree_mutex);
  // Forgets a file that the writer has not changed but another process has, so that the next lookup loads it
  // again. The inode that is loaded then gets `first_seen`.
  void refresh(Inode& inode, const std::shared_ptr<const Attributes>& first_seen = nullptr)
      REQUIRES(tree_mutex);
  // Hard links to this file that are loaded later will share the inode.
  void register_links(Inode& inode, uint64_t device) REQUIRES(tree_mutex);
  // Call this when the target no longer has the file, since its inode number may be reused.
  void forget_links(Inode& inode) REQUIRES(tree_mutex);
  // Call this when the kernel has forgotten an inode. An entry that was only looked up is then dropped from
  // the tree, and the next lookup loads it again. Any other entry is packed if possible.
  void note_forgotten(const Inode& inode) REQUIRES(tree_mutex) { forgotten_.push_back(inode.id); }
  [[nodiscard]] bool is_direct(const Inode& directory, std::string_view text) const REQUIRES(tree_mutex);

 private:
  void revalidate(TreeLock& lock, Inode& directory) REQUIRES(tree_mutex);
  void list_names(TreeLock& lock, Inode& directory) REQUIRES(tree_mutex);
  void fetch_all(TreeLock& lock, Inode& directory) REQUIRES(tree_mutex);
  void prefetch_subdirectories(const Inode& directory) REQUIRES(tree_mutex);

  // These are in original_loader_forgetting.cpp.
  void drop_forgotten() REQUIRES(tree_mutex);
  void drop_or_pack(Inode& inode) REQUIRES(tree_mutex);
  [[nodiscard]] bool was_only_looked_up(const Inode& inode) const REQUIRES(tree_mutex);

  ChangeTree& tree_;
  InodeOpener& opener_;
  OpenTarget& target_;
  // This holds the files that have several names. The key is the device and the inode number.
  std::map<std::pair<uint64_t, uint64_t>, Inode*> linked_ GUARDED_BY(tree_mutex);
  std::map<const Inode*, std::pair<uint64_t, uint64_t>> link_keys_
      GUARDED_BY(tree_mutex);  // The reverse map.
  std::deque<InodeId> forgotten_ GUARDED_BY(tree_mutex);
  std::map<std::pair<InodeId, std::string>, std::shared_ptr<const Attributes>> refreshed_
      GUARDED_BY(tree_mutex);
  std::map<std::string, uint32_t> inherited_permissions_ GUARDED_BY(tree_mutex);  // The key is an NFSv4 ACL.
  std::map<std::string, bool> xattr_support_ GUARDED_BY(tree_mutex);
  // These two come last, because their destructors wait for tasks that use the other fields.
  LookupPrefetcher prefetcher_{tree_, target_.pool()};
  BackgroundTasks listing_tasks_{tree_, target_.pool()};
};

}  // namespace canny
