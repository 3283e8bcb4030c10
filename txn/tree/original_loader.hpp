// Brings what the target already has into the tree, the first time that it is needed.
#pragma once

#include "txn/tree/inode_opener.hpp"
#include "txn/tree/lookup_prefetcher.hpp"

namespace canny {

// It waits for the work that it started ahead, so it must end with the tree unlocked.
class OriginalLoader : Immovable {
 public:
  OriginalLoader(ChangeTree& tree, InodeOpener& opener, OpenTarget& target)
      : tree_(tree), opener_(opener), target_(target) {}

  // Null if the directory has no such entry.
  Dentry* find(TreeLock& lock, Inode& directory, std::string_view text);
  // Fetches all of a directory's entries, and goes on ahead if the writer seems to be walking the tree.
  void read_directory(TreeLock& lock, Inode& directory);
  [[nodiscard]] bool is_empty(TreeLock& lock, Inode& directory);
  // Fills in what a change in the directory depends on.
  void probe(TreeLock& lock, Inode& directory);

  // Finds out whether the server would let an NFSv4 ACL decide over the umask in a probed directory.
  void probe_umask(TreeLock& lock, Inode& directory);
  // What the server lets this user do with an old entry, as rwx bits, if its mode says less. Otherwise 0.
  uint32_t granted_beyond_mode(TreeLock& lock, Inode& inode);
  Xattrs& xattrs(TreeLock& lock, Inode& inode);
  const std::string& link_text(TreeLock& lock, Inode& inode);
  [[nodiscard]] bool supports_xattr(TreeLock& lock, const std::string& key);

  // Takes in an entry that the target was just seen to have.
  Dentry& adopt(Inode& directory, std::string_view text, const Attributes& attributes);
  // Lets go of an unchanged file that somebody else has changed, so that it is looked up afresh.
  // The node that then stands for it gets `first_seen`.
  void refresh(Inode& inode, const std::shared_ptr<const Attributes>& first_seen = nullptr);
  // Other names that are found for this inode will stand for the node.
  void expect_links(Inode& inode, uint64_t device) {
    linked_[{device, inode.original.attributes->inode_number}] = &inode;
  }
  // The target no longer has this file.
  void disown(const Inode& inode);
  [[nodiscard]] bool is_direct(const Inode& directory, std::string_view text) const;

 private:
  void revalidate(TreeLock& lock, Inode& directory);
  void list_names(TreeLock& lock, Inode& directory);
  void fetch_all(TreeLock& lock, Inode& directory);
  void fetch_subdirectories_later(const Inode& directory);

  ChangeTree& tree_;
  InodeOpener& opener_;
  OpenTarget& target_;
  LookupPrefetcher prefetcher_{tree_, target_.pool()};
  std::map<std::pair<uint64_t, uint64_t>, Inode*> linked_;  // files with several names, by device and inode
  std::map<std::pair<InodeId, std::string>, std::shared_ptr<const Attributes>> refreshed_;
  std::map<std::string, uint32_t> inherited_permissions_;  // by NFSv4 ACL
  std::map<std::string, bool> xattr_support_;
  BackgroundTasks listings_ahead_{tree_, target_.pool()};
};

}  // namespace canny
