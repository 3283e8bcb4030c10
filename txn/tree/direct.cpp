#include "txn/tree/direct.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <deque>

#include "txn/base/escape.hpp"
#include "txn/base/id_map.hpp"
#include "txn/base/log.hpp"
#include "txn/tree/staged_copy.hpp"

namespace canny::direct {
namespace {

// Returns the path that an old entry has on the target. Its path in the view differs if the job has renamed a
// directory above it. During a job step, a directory above it may be new.
std::string path_on_target(const Inode& inode) REQUIRES(tree_mutex) {
  Path path;
  for (const Inode* at = &inode; at->id != root_inode;) {
    const Dentry* name = at->is_old() ? at->original.dentry : at->names;
    if (name == nullptr) break;
    path = Path(std::string(name->text)) / path;
    at = name->directory;
  }
  return path.native();
}

std::string path_on_target(const Inode& directory, std::string_view name) REQUIRES(tree_mutex) {
  return (Path(path_on_target(directory)) / std::string(name)).native();
}

void note_change(TreeContext& context, const Inode& inode) REQUIRES(tree_mutex) {
  if (inode.names != nullptr) context.tree.direct_changes.note_changed(path_on_target(inode));
}

// The job has removed an old directory and created a new one of the same name. The new inode takes over the
// directory that is still on the target.
void reuse_removed_directory(ChangeTree& tree, Inode& directory, DentryMap::node_type removed_names)
    REQUIRES(tree_mutex) {
  Inode& removed = *removed_names.mapped().inode;
  directory.dir->removed = std::exchange(removed.dir->removed, {});
  for (auto& [text, name] : directory.dir->removed) name.directory = &directory;
  transfer_staged_children(tree, removed, directory);
  directory.change.dirty.permissions = directory.attributes.mode != removed.original.attributes->mode;
  removed.original.dentry = nullptr;
  ++removed.references.pins;  // The paths of removed direct files still lead through this inode.
  tree.update_totals(removed);
}

void make_old(TreeContext& context, Inode& directory, const Attributes& made) REQUIRES(tree_mutex) {
  Dentry& name = *directory.names;
  DentryMap& removed_names = name.directory->dir->removed;
  const auto earlier = removed_names.find(name.text);
  directory.original.attributes = std::make_unique<Attributes>(made);
  name.directory->dir->staged.needs_sync = true;

  abandon_staged_copy(context, directory);
  if (earlier != removed_names.end())
    reuse_removed_directory(context.tree, directory, removed_names.extract(earlier));
  name.is_original = true;
  directory.original.dentry = &name;
  directory.dir->manifest.is_logged = false;
  context.tree.mark_changed(directory);
  for (const auto& [child, entry] : context.tree.children(directory)) context.tree.mark_changed(*entry.inode);
}

// The directory stays after a rollback, so it cannot wait for the commit to get its owner. If the name
// exists, root must neither give that directory away, nor write there for a user who could not. This then
// returns nothing.
std::optional<Attributes> make_directory_for(const Directory& parent, const std::string& name,
                                             uint32_t permissions, const AttributeChange& owner,
                                             uint32_t writer) {
  const bool acts_for_others = !owner.empty() || writer != ::geteuid();
  const std::optional<Attributes> existing =
      acts_for_others ? parent.at(name).find(Freshness::fresh) : std::nullopt;
  if (existing && owner.uid && existing->uid != *owner.uid) return std::nullopt;
  if (existing && writer != ::geteuid() && existing->uid != writer && (existing->mode & S_IWOTH) == 0)
    return std::nullopt;
  parent.make_directory(name, permissions);
  if (owner.empty() || existing) return parent.at(name).stat();
  const Directory made = parent.open_directory(name);
  if (is_own(made.metadata().stat()) && made.list().empty()) made.metadata().apply_if_permitted(owner);
  return made.metadata().stat();
}

// A direct file must not show in a directory that the job has closed since it made it. The commit sets the
// final mode and the ACL.
uint32_t early_permissions(const Inode& directory) REQUIRES(tree_mutex) {
  return (directory.change.creation_mode & (directory.attributes.mode | ~uint32_t{ACCESSPERMS})) | S_IRWXU;
}

// Returns the directory's group, if a mkdir would give it another one.
AttributeChange own_group(const Inode& directory) REQUIRES(tree_mutex) {
  const Attributes& above = directory.parent()->attributes;
  const uint32_t inherited = (above.mode & S_ISGID) != 0 ? above.gid : ::getegid();
  if (directory.attributes.gid == inherited) return {};
  return {.gid = directory.attributes.gid};
}

bool is_staged(const Inode& directory) REQUIRES(tree_mutex) {
  return !directory.is_old() || directory.dir->is_staged_by_coordinator;
}

// Creates directories on the target with the path of a staged directory, which itself stays as it is. The
// commit merges the two, unless the end of the step does. Returns where the entry `name` goes.
std::optional<StagedLocation> create_twin_on_target(TreeContext& context, TreeLock& lock, Inode& directory,
                                                    std::string_view name) REQUIRES(tree_mutex) {
  struct Twin {
    std::string name;
    uint32_t permissions;
    AttributeChange group;
  };
  std::deque<Twin> missing;
  Inode* above = &directory;
  for (; is_staged(*above); above = above->parent()) {
    if (above->names == nullptr || above->is_temp() || above->dir->is_name_taken_on_target) return {};
    if (!above->is_old() && !may_create_on_target(*above)) return {};
    missing.push_front({std::string(above->names->text), early_permissions(*above), own_group(*above)});
  }
  ++above->references.pins;
  context.tree.open_steps.pinned.push_back(above->id);
  context.loader.probe(lock, *above);
  if (!above->dir->properties.is_writable) return {};
  Path path;
  context.opener.in_directory(lock, above->id, [&](const Directory& top) {
    std::optional<Directory> below;
    for (const Twin& twin : missing) {
      const Directory& parent = below ? *below : top;
      make_directory_for(parent, twin.name, twin.permissions, twin.group, ::geteuid());
      below = parent.open_directory(twin.name);
    }
  });
  for (const Twin& twin : missing) path /= twin.name;
  return StagedLocation{above, (path / std::string(name)).native()};
}

// Returns where on the target the direct file of this name goes, or nothing if it cannot be direct.
std::optional<StagedLocation> make_place(TreeContext& context, TreeLock& lock, Inode& directory,
                                         std::string_view name, uint32_t writer) REQUIRES(tree_mutex) {
  if (context.tree.open_steps.count > 0 && is_staged(directory))
    return create_twin_on_target(context, lock, directory, name);
  if (!create_on_target(context, lock, directory, writer)) return {};
  return StagedLocation{&directory, std::string(name)};
}

// A lookup could not find a file in a twin again, so the tree must not drop it. Its original name refers to
// the directory, even after both are removed.
void set_place(ChangeTree& tree, Inode& inode, Inode& directory, const StagedLocation& place)
    REQUIRES(tree_mutex) {
  if (inode.rare) inode.rare->base_location = {};
  if (place.directory == &directory) return;
  inode.rare_fields().base_location = place;
  for (Inode* each : {&inode, &directory}) {
    ++each->references.pins;
    tree.open_steps.pinned.push_back(each->id);
  }
}

// Returns a suitable open descriptor of the job's. A file that has lost its name can be reached in no other
// way.
std::shared_ptr<const File> find_open_file(const Inode& inode, Access access) REQUIRES(tree_mutex) {
  std::shared_ptr<const File> best;
  if (!inode.rare) return best;
  for (const auto& [opened_for, file] : inode.rare->direct_files) {
    const bool is_suitable = opened_for == access ||
                             (opened_for == Access::write && access == Access::read) ||
                             (opened_for == Access::append && access == Access::read);
    if (is_suitable && !best) best = file.lock();
  }
  return best;
}

// Changes a direct file on the target, and reads its attributes back. `by_descriptor` is used if the file was
// removed while it was open.
template <class ByName, class ByDescriptor>
void change(TreeContext& context, TreeLock& lock, Inode& inode, ByName by_name, ByDescriptor by_descriptor)
    REQUIRES(tree_mutex) {
  std::optional<Attributes> found;
  if (inode.names != nullptr) {
    found = context.opener.at_original(lock, inode, [&](const Directory& parent, const std::string& name) {
      by_name(parent, name);
      return parent.at(name).find();
    });
  } else {
    std::shared_ptr<const File> file = find_open_file(inode, Access::write);
    if (!file) file = find_open_file(inode, Access::append);
    if (!file) file = find_open_file(inode, Access::read);
    if (!file) return;
    const TreeUnlock unlocked(lock);
    by_descriptor(*file);
    found = file->metadata().find();
    file.reset();
    if (found) found->links = 0;  // NFS keeps a removed open file under a hidden name.
  }
  if (!found) return;
  inode.attributes = *found;
  *inode.original.attributes = *found;
}

File open_by_name(TreeContext& context, TreeLock& lock, Inode& inode, Access access) REQUIRES(tree_mutex) {
  const int how = access == Access::append ? O_APPEND : 0;
  try {
    return context.opener.open_original(lock, inode, access == Access::read ? O_RDONLY : O_RDWR | how);
  } catch (const IoError& error) {
    if (error.code() == ENOENT) {
      context.loader.refresh(inode);
      throw IoError(ESTALE, "open", ChangeTree::path_of(inode));
    }
    if (error.code() != EACCES || access == Access::read) throw;
  }
  return context.opener.open_original(lock, inode, O_WRONLY | how);
}

// Creates a file that must belong to other ids than this process has. The file gets its set-id bits only
// after those ids. If another process has just created the file, ESTALE makes the kernel look the name up
// again, and check the caller's permission for that file.
Attributes create_for_other_ids(const Directory& parent, const std::string& name, uint32_t permissions,
                                AttributeChange owner) {
  constexpr uint32_t set_id = S_ISUID | S_ISGID;
  try {
    const File file = parent.open_file(name, O_WRONLY | O_CREAT | O_EXCL, permissions & ~set_id);
    if ((permissions & set_id) != 0)
      owner.permissions = file.metadata().stat().permissions() | (permissions & set_id);
    file.metadata().apply_if_permitted(owner);
    return file.metadata().stat();
  } catch (const IoError& error) {
    if (error.code() == EEXIST) throw IoError(ESTALE, "create", name);
    throw;
  }
}

}  // namespace

bool may_create_on_target(const Inode& directory) {
  const DentryMap& removed_names = directory.names->directory->dir->removed;
  const auto earlier = removed_names.find(directory.names->text);
  return earlier == removed_names.end() ||
         (earlier->second.inode->is_directory() && earlier->second.inode->names == nullptr);
}

bool create_on_target(TreeContext& context, TreeLock& lock, Inode& directory, uint32_t writer) {
  const auto topmost_new = [&]() REQUIRES(tree_mutex) {
    Inode* top = &directory;
    while (top->parent() != nullptr && !top->parent()->is_old()) top = top->parent();
    return top;
  };
  while (!directory.is_old()) {
    const Inode* const above = topmost_new()->parent();
    if (above == nullptr || topmost_new()->is_temp() || !above->dir->properties.is_writable) return false;
    if (!may_create_on_target(*topmost_new())) return false;
    const std::string name(topmost_new()->names->text);
    const uint32_t permissions = early_permissions(*topmost_new());
    const AttributeChange dirty = topmost_new()->dirty_attributes();
    const AttributeChange owner{.uid = dirty.uid, .gid = dirty.gid};
    const bool is_reused = above->dir->removed.contains(name);
    const std::optional<Attributes> made =
        context.opener.in_directory(lock, above->id, [&](const Directory& parent) {
          // The old directory stays as it is until the commit.
          return make_directory_for(parent, name, permissions, is_reused ? AttributeChange{} : owner, writer);
        });
    if (!made) return false;
    if (!is_reused) context.tree.direct_changes.note_created(path_on_target(*above, name));
    context.tree.listener().quiesce(lock);
    // The job may have renamed the directory while the lock was released.
    Inode& top = *topmost_new();
    if (!directory.is_old() && top.parent() == above && top.names->text == name && may_create_on_target(top))
      make_old(context, top, *made);
  }
  return directory.dir->properties.is_writable;
}

Inode* create(TreeContext& context, TreeLock& lock, Inode& directory, std::string_view name,
              const NewInode& what) {
  std::optional<StagedLocation> place;
  if (!directory.dir->removed.contains(name))
    place = make_place(context, lock, directory, name, what.uid.value_or(::geteuid()));
  if (!place || directory.dir->removed.contains(name)) {
    log::warning(
        "{} stays in the transaction: the job has removed or renamed what the target has at that path, or "
        "somebody else has made a directory there",
        escape(ChangeTree::path_of(directory, name)));
    return nullptr;
  }
  const uint32_t umask = directory.dir->properties.has_default_acl ? 0 : what.umask;
  const DirectoryRef parent = context.opener.directory(lock, place->directory->id);
  const uint32_t permissions = what.mode & ALLPERMS & ~umask;
  const bool has_other_ids =
      what.uid.value_or(::geteuid()) != ::geteuid() || what.gid.value_or(::getegid()) != ::getegid();
  const bool inherits_group = (directory.attributes.mode & S_ISGID) != 0;
  const AttributeChange owner{.uid = what.uid, .gid = inherits_group ? directory.attributes.gid : what.gid};
  Attributes attributes;
  {
    const TreeUnlock unlocked(lock);
    attributes = has_other_ids
                     ? create_for_other_ids(*parent, place->name, permissions, owner)
                     : parent->open_file(place->name, O_WRONLY | O_CREAT, permissions).metadata().stat();
  }
  context.tree.direct_changes.note_created(path_on_target(directory, name));
  if (const Dentry* found = context.tree.find_name(directory, name)) return found->inode;
  if (place->directory == &directory) return context.loader.add_entry(directory, name, attributes).inode;
  Inode& inode = context.tree.add_old_inode(attributes);
  inode.change.is_direct = true;
  context.tree.add_old_name(directory, name, inode);
  set_place(context.tree, inode, directory, *place);
  return &inode;
}

std::shared_ptr<const File> open(TreeContext& context, TreeLock& lock, Inode& inode, Access access) {
  if (inode.names == nullptr) {
    if (std::shared_ptr<const File> file = find_open_file(inode, access)) return file;
    throw IoError(ESTALE, "open", ChangeTree::path_of(inode));
  }
  auto file = std::make_shared<const File>(open_by_name(context, lock, inode, access));
  if (access != Access::read) note_change(context, inode);
  std::erase_if(inode.rare_fields().direct_files, [](const auto& each) { return each.second.expired(); });
  inode.rare_fields().direct_files.emplace_back(access, file);
  return file;
}

void refresh(TreeContext& context, TreeLock& lock, Inode& inode) {
  change(
      context, lock, inode, [](const Directory&, const std::string&) {}, [](const File&) {});
}

void set_attributes(TreeContext& context, TreeLock& lock, Inode& inode, const AttributeChange& wanted) {
  change(
      context, lock, inode,
      [&](const Directory& parent, const std::string& name) { parent.at(name).apply(wanted); },
      [&](const File& file) { file.metadata().apply(wanted); });
  note_change(context, inode);
  if (inode.rare) inode.rare->xattrs.reset();
}

void resize(TreeContext& context, TreeLock& lock, Inode& inode, uint64_t size) {
  change(
      context, lock, inode,
      [&](const Directory& parent, const std::string& name) {
        parent.open_own_file(name, O_WRONLY).truncate(size);
      },
      [&](const File& file) { file.truncate(size); });
  note_change(context, inode);
}

void unlink(TreeContext& context, TreeLock& lock, Dentry& name) {
  Inode& inode = *name.inode;
  context.opener.at_original(lock, inode,
                             [](const Directory& parent, const std::string& text) { parent.unlink(text); });
  context.tree.direct_changes.note_removed(path_on_target(inode));
  inode.attributes.links = 0;
  if (inode.names != nullptr) context.tree.forget_name(*inode.names);
}

void rename(TreeContext& context, TreeLock& lock, Dentry& name, Inode& directory, std::string_view new_name) {
  Inode& inode = *name.inode;
  const auto is_free = [&]() REQUIRES(tree_mutex) {
    const Dentry* existing = context.tree.find_name(directory, new_name);
    return existing != nullptr ? existing->inode->change.is_direct
                               : !directory.dir->removed.contains(new_name);
  };
  const uint32_t writer = ::geteuid() == 0 ? inode.attributes.uid : ::geteuid();
  const std::optional<StagedLocation> place =
      is_free() ? make_place(context, lock, directory, new_name, writer) : std::nullopt;
  if (!place || !is_free()) throw IoError(EXDEV, "rename", ChangeTree::path_of(inode));
  const DirectoryRef destination = context.opener.directory(lock, place->directory->id);
  context.opener.at_original(lock, inode, [&](const Directory& parent, const std::string& text) {
    parent.rename(text, *destination, place->name);
  });
  context.tree.direct_changes.note_removed(path_on_target(inode));
  if (Dentry* existing = context.tree.find_name(directory, new_name)) {
    note_change(context, *existing->inode);
    context.tree.forget_name(*existing);
  }
  context.tree.direct_changes.note_created(path_on_target(directory, new_name));
  if (inode.names != nullptr) context.tree.forget_name(*inode.names);
  inode.original.dentry = &context.tree.add_old_name(directory, new_name, inode);
  set_place(context.tree, inode, directory, *place);
}

}  // namespace canny::direct
