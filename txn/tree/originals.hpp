// Brings what the target already has into the tree, the first time that it is needed.
#pragma once

#include "txn/tree/locator.hpp"
#include "txn/tree/scout.hpp"

namespace canny {

// It waits for the work that it started ahead, so it must end with the tree unlocked.
class Originals : Immovable {
 public:
  Originals(ChangeTree& tree, Locator& locator, Site& site) : tree_(tree), locator_(locator), site_(site) {}

  // Null if the directory has no such entry.
  Name* find(TreeLock& lock, Node& directory, std::string_view text);
  // Fetches all of a directory's entries, and goes on ahead if the writer seems to be walking the tree.
  void read_directory(TreeLock& lock, Node& directory);
  [[nodiscard]] bool is_empty(TreeLock& lock, Node& directory);
  // Fills in what a change in the directory depends on.
  void probe(TreeLock& lock, Node& directory);

  // Finds out whether the server would let an NFSv4 ACL decide over the umask in a probed directory.
  void probe_umask(TreeLock& lock, Node& directory);
  // What the server lets this user do with an old entry, as rwx bits, if its mode says less. Otherwise 0.
  uint32_t granted_beyond_mode(TreeLock& lock, Node& node);
  Xattrs& xattrs(TreeLock& lock, Node& node);
  const std::string& link_text(TreeLock& lock, Node& node);
  [[nodiscard]] bool supports_xattr(TreeLock& lock, const std::string& key);

  // Takes in an entry that the target was just seen to have.
  Name& adopt(Node& directory, std::string_view text, const Attributes& attributes);
  // Lets go of an unchanged file that somebody else has changed, so that it is looked up afresh.
  // The node that then stands for it gets `first_seen`.
  void refresh(Node& node, const std::shared_ptr<const Attributes>& first_seen = nullptr);
  // Other names that are found for this inode will stand for the node.
  void expect_links(Node& node, uint64_t device) { linked_[{device, node.seen->inode}] = &node; }
  // The target no longer has this file.
  void disown(const Node& node);
  [[nodiscard]] bool is_direct(const Node& directory, std::string_view text) const;

 private:
  void revalidate(TreeLock& lock, Node& directory);
  void list_names(TreeLock& lock, Node& directory);
  void fetch_all(TreeLock& lock, Node& directory);
  void fetch_subdirectories_later(const Node& directory);

  ChangeTree& tree_;
  Locator& locator_;
  Site& site_;
  Scout scout_{tree_, site_.pool()};
  std::map<std::pair<uint64_t, uint64_t>, Node*> linked_;  // files with several names, by device and inode
  std::map<std::pair<NodeId, std::string>, std::shared_ptr<const Attributes>> refreshed_;
  std::map<std::string, uint32_t> inherited_permissions_;  // by NFSv4 ACL
  std::map<std::string, bool> xattr_support_;
  Errands listings_ahead_{tree_, site_.pool()};
};

}  // namespace canny
