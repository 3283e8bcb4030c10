#include "txn/merge/tree_snapshot.hpp"

#include <fcntl.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "txn/base/hidden_names.hpp"
#include "txn/snapshot/snapshot.hpp"
#include "txn/tree/direct.hpp"
#include "txn/tree/external_block.hpp"

namespace canny {
namespace {

// Returns a flag for each inode id. It is set for the inodes that have changed, and for all inodes that those
// refer to.
std::vector<bool> find_inodes_to_encode(const ChangeTree& tree) REQUIRES(tree_mutex) {
  std::vector<bool> is_included(tree.next_id());
  std::vector<const Inode*> pending;
  const auto include = [&](const Inode* inode) {
    if (inode == nullptr || is_included[inode->id]) return;
    is_included[inode->id] = true;
    pending.push_back(inode);
  };
  include(&tree.root());
  tree.for_each([&](const Inode& inode) REQUIRES(tree_mutex) {
    if (inode.change.sequence > 0 || inode.staging.location || (inode.dir && !inode.dir->removed.empty()))
      include(&inode);
  });
  while (!pending.empty()) {
    const Inode& inode = *pending.back();
    pending.pop_back();
    for (const Dentry* name = inode.names; name != nullptr; name = name->next) include(name->directory);
    include(inode.staging.location.directory);
    if (inode.is_old()) include(inode.original.dentry->directory);
    if (!inode.dir) continue;
    include(inode.dir->sharding.shard_of);
    for (const auto& [text, name] : inode.dir->removed) include(name.inode);
  }
  return is_included;
}

// The other links of such a file may be in directories that no node has looked up yet.
bool has_hard_links(const Inode& inode) REQUIRES(tree_mutex) {
  return inode.is_old() && !inode.dir && inode.original.attributes->links > 1 && inode.attributes.links > 0;
}

// In this class, "theirs" is an inode of the coordinator's base, and "ours" is an inode of this node's tree.
class BaseLoader {
 public:
  BaseLoader(const ChangeTree& base, std::string_view transaction, TreeContext& context)
      : base_(base), transaction_(transaction), context_(context), tree_(context.tree) {}

  void run() REQUIRES(tree_mutex) {
    tree_.started = base_.started;
    tree_.reserve_ids_below(base_.next_id());
    base_.for_each([&](const Inode& theirs) REQUIRES(tree_mutex) {
      // A removed directory is needed too, because entries that are still in use may be stored below it.
      const bool is_needed = theirs.dir || ((theirs.committed_name() != nullptr || has_hard_links(theirs)) &&
                                            !theirs.change.is_direct);
      if (is_needed && (theirs.is_old() || theirs.staging.location)) add(theirs);
    });
    base_.for_each([&](const Inode& theirs) REQUIRES(tree_mutex) {
      if (Inode* ours = tree_.find(theirs.id); ours != nullptr && theirs.id != root_inode)
        connect(theirs, *ours);
    });
  }

 private:
  void add(const Inode& theirs) REQUIRES(tree_mutex) {
    Inode& ours = theirs.id == root_inode ? tree_.root() : tree_.add_inode(theirs.attributes.mode, theirs.id);
    ours.attributes = theirs.attributes;
    // The same file system may have a different device number on each node.
    const bool is_on_root_device =
        !theirs.is_old() || theirs.attributes.device == base_.root().attributes.device;
    if (theirs.dir && is_on_root_device) ours.attributes.device = device_;
    ours.original.attributes = std::make_unique<Attributes>(ours.attributes);
    if (theirs.rare) {
      ours.rare_fields().link_text = theirs.rare->link_text;
      ours.rare_fields().xattrs = theirs.rare->xattrs;
    }
    if (!theirs.dir) return;
    DirectoryState& dir = *ours.dir;
    copy_directory_properties(*theirs.dir, dir);
    dir.properties.device = ours.attributes.device;
    for (const auto& [text, name] : theirs.dir->removed) dir.lookup.absent.insert(text);
    // A rollback deletes a staged directory with all of its contents, so slots in it need not be logged.
    if (!theirs.is_old()) {
      dir.is_staged_by_coordinator = true;
      ours.change.creation_mode = theirs.change.creation_mode;
      dir.is_name_taken_on_target = theirs.names == nullptr || !direct::may_create_on_target(theirs);
      dir.lookup.is_listed = true;
      dir.manifest.is_logged = true;
      dir.manifest.may_hold_slots = true;
    }
  }

  void connect(const Inode& theirs, Inode& ours) REQUIRES(tree_mutex) {
    for (const Dentry* name = theirs.names; name != nullptr; name = name->next) {
      if (!name->is_temp) tree_.add_old_name(tree_.get(name->directory->id), name->text, ours);
    }
    if (has_hard_links(theirs)) context_.loader.register_links(ours, device_);
    if (ours.names == nullptr) {
      // An inode counts as old only if it has an original dentry. This one gets a hidden name, which a merge
      // ignores.
      Dentry& original = tree_.add_old_name(tree_.root(), slot_name(transaction_, ours.id), ours, !ours.dir);
      if (ours.dir) tree_.forget_name(original);
    }
    const bool is_whole_copy = !theirs.is_old() || (theirs.change.is_edited && theirs.will_be_replaced());
    ours.rare_fields().base_location =
        in_our_tree(is_whole_copy ? theirs.staging.location : theirs.current_location());
    if (!is_whole_copy && theirs.change.is_edited) overlay_patch(theirs, ours);
  }

  [[nodiscard]] StagedLocation in_our_tree(const StagedLocation& location) const REQUIRES(tree_mutex) {
    return {&tree_.get(location.directory->id), location.name};
  }

  // Makes reads of the file return the bytes of the coordinator's staged patch. The patch is opened only at
  // the first read, because most nodes never read most files.
  void overlay_patch(const Inode& theirs, Inode& ours) REQUIRES(tree_mutex) {
    const auto open = [&context = context_, location = in_our_tree(theirs.staging.location)] {
      TreeLock lock(context.tree);
      const DirectoryRef parent = context.opener.directory(lock, location.directory->id);
      lock.unlock();
      return parent->open_own_file(location.name, O_RDONLY);
    };
    const std::vector<FileRange> patch =
        external_ranges(SourceFile{open, std::max<uint64_t>(theirs.attributes.size, 1)}, context_.target);
    ours.content = std::make_unique<FileContent>();
    for (const FileRange& range : theirs.content->all())
      ours.content->assign(range.location == RangeLocation::original ? range
                                                                     : patch.front().clipped_to(range));
  }

  const ChangeTree& base_;
  const std::string_view transaction_;
  TreeContext& context_;
  ChangeTree& tree_;
  const uint64_t device_ = tree_.root().attributes.device;
};

}  // namespace

std::string encode_tree_snapshot(const ChangeTree& tree, std::string_view transaction) {
  const std::vector<bool> is_included = find_inodes_to_encode(tree);
  return encode_snapshot(
      tree, {transaction}, [](const FileRange&) { return std::vector<Block::Address>{}; },
      [&](const Inode& inode) { return is_included[inode.id]; });
}

TreeSnapshot::TreeSnapshot(std::string_view bytes, std::string_view transaction, Scratch& scratch) {
  const TreeLock lock(tree);
  decode_snapshot(bytes, transaction, tree, scratch);
}

void load_base(const ChangeTree& base, std::string_view transaction, TreeContext& context) {
  const TreeLock lock(context.tree);
  BaseLoader(base, transaction, context).run();
}

void copy_directory_properties(const DirectoryState& from, DirectoryState& to) {
  to.properties.is_probed = from.properties.is_probed;
  to.properties.is_writable = from.properties.is_writable;
  to.properties.has_default_acl = from.properties.has_default_acl;
  to.properties.inherited_permissions = from.properties.inherited_permissions;
  to.properties.is_umask_probed = from.properties.inherited_permissions.has_value();
  to.properties.sets_group = from.properties.sets_group;
  to.properties.sets_acl = from.properties.sets_acl;
}

}  // namespace canny
