// This file has the functions of ChangeTree that pack inodes, and those that find and visit inodes whether or
// not they are packed.
#include <new>

#include "txn/tree/change_tree.hpp"

namespace canny {
namespace {

void connect(Inode& inode, Dentry& name) REQUIRES(tree_mutex) {
  inode.names = &name;
  name.is_original = inode.original.attributes != nullptr;
  if (name.is_original) inode.original.dentry = &name;
}

}  // namespace

void ChangeTree::pack_later(const Inode& inode) const {
  if (PackedInode::is_possible(inode)) to_pack_.push_back(inode.id);
}

void ChangeTree::pack_idle_inodes() {
  try {
    if (idle_handler_) idle_handler_();
    for (; !to_pack_.empty(); to_pack_.pop_back()) {
      Inode* inode = find_unpacked(to_pack_.back());
      if (inode == nullptr || !PackedInode::is_possible(*inode)) continue;
      update_totals(*inode);
      DirectoryState& dir = *inode->names->directory->dir;
      // Both allocations come before the first change, so that running out of memory changes nothing.
      PackedInodes made;
      packed_.set(inode->id, &*made.emplace(*inode).first);
      const std::string_view name = made.begin()->name();
      dir.packed.merge(made);
      // remove_name() adds the occupant again.
      if (const auto occupant = dir.staged.occupants.find(name);
          occupant != dir.staged.occupants.end() && occupant->second == inode)
        dir.staged.occupants.erase(occupant);
      dir.unpacked.erase(dir.unpacked.find(name));
      inodes_.take(inode->id);
    }
  } catch (const std::bad_alloc&) {
    to_pack_.clear();  // A destructor calls this function, so it must not throw.
  }
}

Inode& ChangeTree::unpack(const PackedInode& packed) const {
  auto made = std::make_unique<Inode>();
  Inode& inode = *made;
  Inode& parent = *find_unpacked(packed.directory_id());
  packed.unpack(inode, parent);
  DirectoryState& dir = *parent.dir;
  connect(inode, insert_name(dir.unpacked, parent, packed.name(), inode));
  inodes_.set(inode.id, std::move(made));
  packed_.take(inode.id);
  dir.packed.erase(dir.packed.find(packed.name()));
  inode.totals = totals_of(inode);
  to_pack_.push_back(inode.id);
  return inode;
}

Inode* ChangeTree::find(InodeId id) const {
  if (Inode* inode = find_unpacked(id)) return inode;
  const PackedInode* packed = packed_.find(id);
  return packed != nullptr ? &unpack(*packed) : nullptr;
}

Dentry* ChangeTree::find_name(const Inode& directory, std::string_view text) const {
  DirectoryState& dir = *directory.dir;
  if (const auto found = dir.unpacked.find(text); found != dir.unpacked.end()) return &found->second;
  const auto packed = dir.packed.find(text);
  return packed != dir.packed.end() ? unpack(*packed).names : nullptr;
}

DentryMap& ChangeTree::children(const Inode& directory) const {
  while (!directory.dir->packed.empty()) unpack(*directory.dir->packed.begin());
  return directory.dir->unpacked;
}

void ChangeTree::unpack_touched() const {
  for (InodeId id = root_inode; id != no_inode; id = touched_.next_after(id)) static_cast<void>(find(id));
}

void ChangeTree::for_each(const std::function<void(Inode&)>& visit) const {
  for (InodeId id = packed_.next_after(no_inode); id != no_inode; id = packed_.next_after(id))
    unpack(*packed_.find(id));
  for (InodeId id = root_inode; id != no_inode; id = inodes_.next_after(id)) visit(*inodes_.find(id));
}

void ChangeTree::for_each_touched(const std::function<void(Inode&)>& visit) const {
  for (InodeId id = root_inode; id != no_inode; id = touched_.next_after(id)) {
    if (Inode* inode = find_unpacked(id)) visit(*inode);
  }
}

void ChangeTree::inspect_touched(const std::function<void(const Inode&)>& visit) const {
  for (InodeId id = root_inode; id != no_inode; id = touched_.next_after(id)) inspect(id, visit);
}

void ChangeTree::inspect(InodeId id, const std::function<void(const Inode&)>& visit) const {
  if (const Inode* inode = find_unpacked(id)) {
    visit(*inode);
  } else if (const PackedInode* packed = packed_.find(id)) {
    Inode copy;
    Inode& parent = *find_unpacked(packed->directory_id());
    packed->unpack(copy, parent);
    Dentry name{.directory = &parent, .text = packed->name(), .inode = &copy};
    connect(copy, name);
    visit(copy);
  }
}

}  // namespace canny
