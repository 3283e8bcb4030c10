#include "txn/tree/change_tree.hpp"

#include <cerrno>

#include "txn/base/error.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

// The inode numbers of new entries start here. That is above those of most file systems, and a double still
// holds it exactly.
constexpr uint64_t first_new_inode = uint64_t{1} << 48U;

void attach(Dentry& name) REQUIRES(tree_mutex) {
  Dentry*& link = name.inode->names == nullptr ? name.inode->names : name.inode->names->next;
  name.next = link;
  link = &name;
}

DentryMap::node_type detach(Dentry& name) REQUIRES(tree_mutex) {
  Dentry** link = &name.inode->names;
  while (*link != &name) link = &(*link)->next;
  *link = name.next;
  name.next = nullptr;
  DentryMap& names = name.directory->dir->unpacked;
  return names.extract(names.find(name.text));
}

}  // namespace

TreeLock::TreeLock(const ChangeTree& tree) : unique_lock(tree.mutex_) {}

ChangeTree::Operation::Operation(ChangeTree& tree, IfFrozen if_frozen) : lock(tree), tree_(tree) {
  if (tree.is_frozen_ && if_frozen == IfFrozen::wait)
    tree.wait(lock, [&]() REQUIRES(tree_mutex) { return !tree.is_frozen_; });
  ++tree.operations_;
}

ChangeTree::Operation::~Operation() {
  --tree_.operations_;
  if (tree_.operations_ > 0) return;
  if (tree_.is_frozen_) {
    tree_.notify_waiters();
  } else {
    tree_.pack_idle_inodes();
  }
}

ChangeTree::ChangeTree(const Attributes& root, const TransactionOptions& options) : options_(options) {
  Inode& inode = add_inode(root.mode);
  root_ = &inode;
  inode.attributes = root;
  inode.original.attributes = std::make_unique<Attributes>(root);
  inode.original.dentry = &root_origin_;
  inode.dir->manifest.is_logged = inode.dir->manifest.may_hold_slots = true;
}

void ChangeTree::wait(TreeLock& lock, const std::function<bool()>& condition) {
  if (condition()) return;
  before_blocking();
  event_.wait(lock, condition);
}

void ChangeTree::freeze(TreeLock& lock) {
  is_frozen_ = true;
  wait(lock, [&]() REQUIRES(tree_mutex) { return operations_ == 0; });
}

void ChangeTree::thaw() {
  is_frozen_ = false;
  notify_waiters();
}

Inode& ChangeTree::get(InodeId id) const {
  Inode* inode = find(id);
  if (inode == nullptr) throw IoError(ESTALE, "find", "an entry that was removed");
  return *inode;
}

Inode& ChangeTree::directory(InodeId id) const {
  Inode& inode = get(id);
  if (!inode.is_directory()) throw IoError(ENOTDIR, "enter", path_of(inode));
  return inode;
}

void ChangeTree::mark_touched(Inode& inode) {
  if (inode.change.is_touched) return;
  for (std::vector<Inode*> left{&inode}; !left.empty();) {
    Inode& next = *left.back();
    left.pop_back();
    if (std::exchange(next.change.is_touched, true)) continue;
    touched_.set(next.id, true);
    for (const Dentry* name = next.names; name != nullptr; name = name->next) left.push_back(name->directory);
    if (next.is_old() && next.id != root_inode) left.push_back(next.original.dentry->directory);
  }
}

// Entries that the checkpoint did not publish, such as temporary files, stay touched.
void ChangeTree::reset_touched() {
  std::vector<Inode*> unpublished{root_};
  for_each_touched([&](Inode& inode) REQUIRES(tree_mutex) {
    inode.change.is_touched = false;
    if (!inode.is_old()) unpublished.push_back(&inode);
    pack_later(inode);
  });
  touched_ = {};
  for (Inode* inode : unpublished) mark_touched(*inode);
}

Inode& ChangeTree::allocate(uint32_t mode, InodeId id) {
  reserve_ids_below(id + 1);
  inodes_.set(id, std::make_unique<Inode>());
  Inode& inode = *inodes_.find(id);
  inode.id = id;
  inode.attributes = {.inode_number = first_new_inode + id, .mode = mode};
  if (S_ISDIR(mode)) inode.dir = std::make_unique<DirectoryState>();
  return inode;
}

Inode& ChangeTree::add_inode(uint32_t mode, InodeId id) {
  Inode& inode = allocate(mode, id == no_inode ? next_id_ : id);
  mark_touched(inode);
  return inode;
}

Inode& ChangeTree::add_old_inode(const Attributes& attributes) {
  Inode& inode = allocate(attributes.mode, next_id_);
  inode.attributes = attributes;
  inode.original.attributes = std::make_unique<Attributes>(attributes);
  return inode;
}

void ChangeTree::drop_old_inode(Inode& inode) {
  while (inode.names != nullptr) detach(*inode.names);
  inodes_.take(inode.id);
}

void ChangeTree::renumber(Inode& inode) {
  const InodeId old_id = inode.id;
  inode.id = reserve_id();
  inodes_.set(inode.id, inodes_.take(old_id));
  if (inode.change.is_touched) touched_.set(inode.id, true);
  Inode& stale = add_inode(inode.attributes.mode, old_id);
  stale.attributes = inode.attributes;
  stale.original.attributes = std::make_unique<Attributes>(*inode.original.attributes);
  stale.references.pins = std::exchange(inode.references.pins, 0);
  stale.change.sequence = ++change_count;
  stale.schedule.is_queued = std::exchange(inode.schedule.is_queued, false);
  forget_name(add_old_name(root(), "", stale));
}

void ChangeTree::unpin(Inode& inode, uint64_t count) {
  inode.references.pins -= std::min(count, inode.references.pins);
  if (inode.references.pins == 0 && inode.names == nullptr && inode.is_file() && !is_frozen_) {
    notify_listener(inode);
  } else {
    free_if_unused(inode);
  }
}

void ChangeTree::free_if_unused(Inode& inode) {
  if (inode.is_old() || inode.names != nullptr || inode.references.pins > 0 || inode.references.opens > 0)
    return;
  if (inode.staging.location || inode.schedule.is_queued || inode.schedule.is_busy ||
      (inode.dir && inode.dir->sharding.shard_of != nullptr))
    return;
  touched_.take(inode.id);
  inodes_.take(inode.id);
}

Dentry& ChangeTree::insert_name(DentryMap& names, Inode& directory, std::string_view text, Inode& inode) {
  auto& [key, name] = *names.try_emplace(std::string(text)).first;
  name = {.directory = &directory, .text = key, .inode = &inode};
  return name;
}

Dentry& ChangeTree::add_old_name(Inode& directory, std::string_view text, Inode& inode, bool is_removed) {
  Dentry& name =
      insert_name(is_removed ? directory.dir->removed : directory.dir->unpacked, directory, text, inode);
  name.is_original = true;
  if (!is_removed) attach(name);
  if (inode.original.dentry == nullptr) inode.original.dentry = &name;
  if (inode.change.is_touched) mark_touched(directory);
  return name;
}

Dentry& ChangeTree::add_name(Inode& directory, std::string_view text, Inode& inode) {
  mark_touched(directory);
  mark_touched(inode);
  DirectoryState& dir = *directory.dir;
  const auto removed = dir.removed.find(text);
  Inode* const replaced = removed == dir.removed.end() ? nullptr : removed->second.inode;
  Dentry& name = replaced == &inode ? dir.unpacked.insert(dir.removed.extract(removed)).position->second
                                    : insert_name(dir.unpacked, directory, text, inode);
  attach(name);
  if (replaced != nullptr) update_totals(*replaced);
  return name;
}

void ChangeTree::remove_name(Dentry& name) {
  mark_touched(*name.inode);
  DirectoryState& dir = *name.directory->dir;
  const StagedLocation& location = name.inode->staging.location;
  if (location.directory == name.directory && location.name == name.text)
    dir.staged.occupants[location.name] = name.inode;

  DentryMap::node_type detached = detach(name);
  if (name.is_original) {
    dir.removed.insert(std::move(detached));
  } else if (const auto removed = dir.removed.find(name.text); removed != dir.removed.end()) {
    update_totals(*removed->second.inode);
  }
}

void ChangeTree::forget_name(Dentry& name) {
  mark_touched(*name.inode);
  name.is_original = false;
  forgotten_.push_back(detach(name));
}

void ChangeTree::mark_changed(Inode& inode) {
  inode.change.sequence = ++change_count;
  const Dentry* name = inode.names;
  has_changes_without_data |= name != nullptr && name->next != nullptr;
  if (inode.is_old()) {
    has_changes_without_data |= name == nullptr || !name->is_original || inode.change.dirty.permissions ||
                                (!inode.is_directory() && !inode.change.is_edited);
  }
  mark_touched(inode);
  notify_listener(inode);
}

// The bytes of a removed file are dropped only when nothing refers to it. A descriptor that was opened with
// O_PATH only pins the inode, but the file can still be opened again through /proc.
void ChangeTree::notify_listener(Inode& inode) {
  const bool is_unreachable = inode.names == nullptr && inode.references.opens == 0 &&
                              inode.references.pins == 0 && inode.attributes.links == 0;
  if (is_unreachable && inode.is_file()) {
    inode.content.reset();
    inode.change.is_edited = false;
  }
  update_totals(inode);
  listener_->on_changed(inode);
}

InodeTotals ChangeTree::totals_of(const Inode& inode) {
  InodeTotals totals;
  if (inode.change.is_direct || inode.id == root_inode) return totals;
  const Dentry* name = inode.committed_name();
  if (name == nullptr) {
    totals.is_removed = inode.is_old() && inode.original.dentry->is_original &&
                        !inode.original.dentry->directory->dir->has_child(inode.original.dentry->text);
    return totals;
  }
  if (inode.is_old()) {
    const bool has_new_name = !name->is_original || (name->next != nullptr && !name->next->is_original);
    totals.entries = inode.change.is_edited || has_new_name || !inode.dirty_attributes().empty() ? 1 : 0;
  } else {
    totals.entries = inode.is_directory() ? 1 : inode.attributes.links;
  }
  if (inode.content) {
    totals.bytes = inode.content->data_bytes() - inode.content->bytes(RangeLocation::original);
    totals.backlog_bytes = inode.content->bytes(RangeLocation::local);
  } else if (inode.is_file() && !inode.is_old()) {
    totals.bytes = inode.attributes.size;
  }
  return totals;
}

void ChangeTree::update_totals(Inode& inode) {
  const InodeTotals before = inode.totals;
  inode.totals = totals_of(inode);
  totals_.entries += uint64_t{inode.totals.entries} - before.entries;
  totals_.removed += uint64_t{inode.totals.is_removed} - uint64_t{before.is_removed};
  totals_.bytes += inode.totals.bytes - before.bytes;
  totals_.backlog_bytes += inode.totals.backlog_bytes - before.backlog_bytes;
}

std::string ChangeTree::path_of(const Inode& directory, std::string_view text) {
  std::vector<std::string_view> parts{text};
  for (const Inode* at = &directory; at->id != root_inode;) {
    const Dentry* name = at->names != nullptr ? at->names : at->original.dentry;
    if (name == nullptr) break;
    parts.push_back(name->text);
    at = name->directory;
  }
  std::string path(parts.back());
  for (parts.pop_back(); !parts.empty(); parts.pop_back()) path.append("/").append(parts.back());
  return path;
}

std::string ChangeTree::path_of(const Inode& inode) {
  if (inode.id == root_inode) return ".";
  const Dentry* name = inode.names != nullptr ? inode.names : inode.original.dentry;
  return name == nullptr ? "(a removed file)" : path_of(*name->directory, name->text);
}

Timestamp ChangeTree::now() {
  timespec time{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &time);
  return Timestamp::from(time);
}

std::string ChangeTree::old_path_of(const Dentry& original) {
  std::string path(original.text);
  for (const Inode* at = original.directory; at->id != root_inode && at->is_old();
       at = at->original.dentry->directory)
    path.insert(0, std::string(at->original.dentry->text) + '/');
  return path;
}

}  // namespace canny
