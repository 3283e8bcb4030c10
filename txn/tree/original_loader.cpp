#include "txn/tree/original_loader.hpp"

#include <unistd.h>

#include <cerrno>
#include <climits>

#include "txn/api/tuning.hpp"
#include "txn/base/acl.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/id_map.hpp"
#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

bool is_known(const DirectoryState& dir, std::string_view text) {
  return dir.has_child(text) || dir.removed.contains(text);
}

// A listing answers all later lookups, so list the directory once the misses have cost about as much as a
// listing.
bool is_worth_listing(const Inode& directory) REQUIRES(tree_mutex) {
  return directory.dir->lookup.absent.size() >= cost_of_listing(*directory.original.attributes);
}

bool is_hidden_from(const TransactionOptions& options, std::string_view text) {
  return options.undoes.empty() ? is_hidden_name(text) : is_name_in_use(text);
}

// An undo decides by the attributes whether an entry has changed.
Freshness freshness_for(const TransactionOptions& options) {
  return options.undoes.empty() ? Freshness::cached : Freshness::fresh;
}

}  // namespace

bool OriginalLoader::is_direct(const Inode& directory, std::string_view text) const {
  const PathFilter& filter = tree_.options().is_direct;
  return filter && filter(ChangeTree::path_of(directory, text), false);
}

Dentry& OriginalLoader::add_entry(Inode& directory, std::string_view text, const Attributes& attributes) {
  const bool is_direct_file = attributes.is_file() && is_direct(directory, text);
  const bool is_linked = !attributes.is_directory() && attributes.links > 1 && !is_direct_file;
  const std::pair identity(directory.original.attributes->device, attributes.inode_number);
  if (const auto other = linked_.find(identity); other != linked_.end() && !attributes.is_directory()) {
    return tree_.add_old_name(directory, text, *other->second);
  }
  Inode& inode = tree_.add_old_inode(attributes);
  inode.change.is_direct = is_direct_file;
  inode.original.is_revalidated = freshness_for(tree_.options()) == Freshness::fresh;
  if (const auto earlier =
          refreshed_.empty() ? refreshed_.end() : refreshed_.find({directory.id, std::string(text)});
      earlier != refreshed_.end()) {
    inode.original.was_refreshed = true;
    if (earlier->second) inode.rare_fields().first_seen = earlier->second;
    refreshed_.erase(earlier);
  }
  if (is_linked) register_links(inode, identity.first);
  return tree_.add_old_name(directory, text, inode);
}

void OriginalLoader::register_links(Inode& inode, uint64_t device) {
  linked_[{device, inode.original.attributes->inode_number}] = &inode;
  inode.original.is_linked = true;
  link_keys_[&inode] = {device, inode.original.attributes->inode_number};
}

void OriginalLoader::forget_links(Inode& inode) {
  if (const auto key = link_keys_.extract(&inode)) linked_.erase(key.mapped());
  inode.original.is_linked = false;
}

void OriginalLoader::refresh(Inode& inode, const std::shared_ptr<const Attributes>& first_seen) {
  forget_links(inode);
  while (Dentry* name = inode.names) {
    name->directory->dir->lookup.unfetched.emplace(name->text);
    refreshed_[{name->directory->id, std::string(name->text)}] = first_seen;
    tree_.forget_name(*name);
  }
}

// An NFS client answers lookups, including misses, from its cache for up to a minute. A forced stat of the
// directory makes the client drop those entries if the directory has changed. The job then sees each name as
// it was when the job began, or later.
void OriginalLoader::revalidate(TreeLock& lock, Inode& directory) {
  if (directory.dir->lookup.is_revalidated) return;
  std::optional<Attributes> now;
  opener_.in_directory(lock, directory.id, [&](const Directory& opened) {
    retry_transient_unless_stale(target_.options(), [&] { now = opened.at("").find(Freshness::fresh); });
  });
  if (directory.dir->lookup.is_revalidated) return;
  directory.dir->lookup.is_revalidated = true;
  if (directory.dir->properties.is_probed) return;
  const bool is_as_on_target =
      directory.id != root_inode && !(directory.rare && directory.rare->base_location);
  if (now && is_as_on_target && now->inode_number == directory.original.attributes->inode_number)
    directory.attributes = *directory.original.attributes = *now;
}

Dentry* OriginalLoader::find(TreeLock& lock, Inode& directory, std::string_view text) {
  if (text.size() > NAME_MAX) throw IoError(ENAMETOOLONG, "look at", ChangeTree::path_of(directory, text));
  DirectoryState& dir = *directory.dir;
  if (Dentry* name = tree_.find_name(directory, text)) return name;
  if (!directory.is_old() || dir.removed.contains(text) || is_hidden_from(tree_.options(), text))
    return nullptr;

  if (!dir.lookup.is_listed) revalidate(lock, directory);
  if (!dir.lookup.is_listed && is_worth_listing(directory)) {
    try {
      list_names(lock, directory);
    } catch (const IoError& error) {
      if (error.code() != EACCES) throw;
      dir.lookup.absent.clear();
    }
  }
  const bool is_absent =
      dir.lookup.is_listed ? !dir.lookup.unfetched.contains(text) : dir.lookup.absent.contains(text);
  dir.lookup.has_reported_miss |= is_absent;
  if (is_absent && !is_direct(directory, text)) return tree_.find_name(directory, text);

  const std::string entry(text);
  std::optional<Attributes> found;
  Duration took{};
  ignore_missing([&]() REQUIRES(tree_mutex) {
    prefetcher_.prepare_lookup(lock, directory, opener_.directory(lock, directory.id));
  });
  opener_.in_directory(lock, directory.id, [&](const Directory& opened) {
    const Clock::time_point start = Clock::now();
    retry_transient_unless_stale(target_.options(),
                                 [&] { found = opened.at(entry).find(freshness_for(tree_.options())); });
    took = since(start);
  });
  if (found) LookupPrefetcher::note_lookup(directory, took);
  dir.lookup.unfetched.erase(entry);
  if (is_known(dir, text)) return tree_.find_name(directory, text);
  if (found) return &add_entry(directory, text, *found);
  if (!dir.lookup.is_listed) dir.lookup.absent.insert(entry);
  dir.lookup.has_reported_miss = true;
  return nullptr;
}

void OriginalLoader::list_names(TreeLock& lock, Inode& directory) {
  DirectoryState& dir = *directory.dir;
  if (!directory.is_old() || dir.lookup.is_listed) return;
  std::vector<DirectoryItem> items;
  opener_.in_directory(lock, directory.id, [&](const Directory& opened) {
    retry_transient_unless_stale(target_.options(), [&] { items = opened.list(); });
  });
  if (dir.lookup.is_listed) return;
  dir.lookup.is_listed = true;
  for (DirectoryItem& item : items) {
    // The kernel caches a miss that canny has reported, so a name that has appeared since then must stay
    // invisible.
    if (is_hidden_from(tree_.options(), item.name) || is_known(dir, item.name) ||
        dir.lookup.absent.contains(item.name))
      continue;
    dir.lookup.unfetched.insert(std::move(item.name));
  }
  dir.lookup.absent.clear();
}

void OriginalLoader::fetch_all(TreeLock& lock, Inode& directory) {
  DirectoryState& dir = *directory.dir;
  tree_.wait(lock, [&] { return !dir.lookup.is_loading; });
  if (!directory.is_old() || (dir.lookup.is_listed && dir.lookup.unfetched.empty())) return;
  dir.lookup.is_loading = true;
  const ScopeExit end_loading([&] {
    dir.lookup.is_loading = false;
    tree_.notify_waiters();
  });

  list_names(lock, directory);
  const std::vector<std::string> names(dir.lookup.unfetched.begin(), dir.lookup.unfetched.end());
  std::vector<std::optional<Attributes>> found(names.size());
  opener_.in_directory(lock, directory.id, [&](const Directory& opened) {
    const size_t stride = 1 + names.size() / tuning::stat_tasks_per_listing;
    target_.pool().for_each((names.size() + stride - 1) / stride, [&](size_t part) {
      for (size_t i = part * stride; i < std::min(names.size(), (part + 1) * stride); ++i) {
        retry_transient_unless_stale(
            target_.options(), [&] { found[i] = opened.at(names[i]).find(freshness_for(tree_.options())); });
      }
    });
  });
  for (size_t i = 0; i < names.size(); ++i) {
    if (dir.lookup.unfetched.erase(names[i]) > 0 && found[i] && !is_known(dir, names[i])) {
      add_entry(directory, names[i], *found[i]);
    }
  }
}

void OriginalLoader::read_directory(TreeLock& lock, Inode& directory) {
  fetch_all(lock, directory);
  Inode* const parent = directory.parent();
  if (directory.dir->prefetch.was_read) return;
  directory.dir->prefetch.was_read = true;
  // A writer that lists a directory and then one of its subdirectories is probably walking the tree.
  if (parent == nullptr || !parent->dir->prefetch.was_read) return;
  prefetch_subdirectories(directory);
  if (listing_tasks_.is_idle()) prefetch_subdirectories(*parent);
}

void OriginalLoader::prefetch_subdirectories(const Inode& directory) {
  for (const auto& [text, name] : directory.dir->unpacked) {
    if (!name.inode->is_directory() || !name.inode->is_old() || name.inode->dir->lookup.is_listed) continue;
    listing_tasks_.submit([this, id = name.inode->id](TreeLock& lock) REQUIRES(tree_mutex) {
      Inode* inode = tree_.find(id);
      if (inode != nullptr && !inode->dir->lookup.is_loading) fetch_all(lock, *inode);
    });
  }
}

bool OriginalLoader::is_empty(TreeLock& lock, Inode& directory) {
  if (!directory.dir->has_children()) list_names(lock, directory);
  return !directory.dir->has_children() && directory.dir->lookup.unfetched.empty();
}

void OriginalLoader::probe(TreeLock& lock, Inode& directory) {
  DirectoryState& dir = *directory.dir;
  if (dir.properties.is_probed) return;
  revalidate(lock, directory);
  const Attributes original = *directory.original.attributes;
  bool is_writable = is_own(original) && (original.mode & (S_IWUSR | S_IXUSR)) == (S_IWUSR | S_IXUSR);
  if (!is_writable) {
    is_writable = opener_.at_original(lock, directory, [](const Directory& parent, const std::string& name) {
      return parent.at(name).allows(W_OK | X_OK);
    });
  }
  const bool has_default_acl = xattrs(lock, directory).contains(acl::default_key);
  if (dir.properties.is_probed) return;
  dir.properties.is_probed = true;
  dir.properties.is_writable = is_writable;
  dir.properties.has_default_acl = has_default_acl;
  dir.properties.device = original.device;
  // Entries of a directory that is not writable are staged in the target's root, and would inherit from the
  // root.
  if (!is_writable) dir.properties.sets_group = dir.properties.sets_acl = true;
}

void OriginalLoader::probe_umask(TreeLock& lock, Inode& directory) {
  DirectoryState& dir = *directory.dir;
  if (dir.properties.is_umask_probed || !directory.is_old()) return;
  const Xattrs& known = xattrs(lock, directory);
  const std::string nfs4_acl = known.contains(acl::nfs4_key) ? known.at(acl::nfs4_key) : "";
  if (dir.properties.is_writable && acl::is_inheritable(nfs4_acl)) {
    if (!inherited_permissions_.contains(nfs4_acl)) {
      const uint32_t permissions = tree_.listener().probe_umask(lock, directory);
      inherited_permissions_[nfs4_acl] = permissions;
    }
    if (const uint32_t permissions = inherited_permissions_.at(nfs4_acl); permissions != 0) {
      dir.properties.inherited_permissions = permissions;
      dir.properties.has_default_acl = true;
    }
  }
  dir.properties.is_umask_probed = true;
}

uint32_t OriginalLoader::granted(TreeLock& lock, Inode& inode) {
  if (!inode.is_old() || inode.attributes.is_symlink()) return S_IRWXO;
  if (inode.rare_fields().granted && !inode.change.is_direct) return *inode.rare->granted;
  uint32_t granted = 0;
  ignore_missing([&]() REQUIRES(tree_mutex) {
    opener_.at_original(lock, inode, [&](const Directory& parent, const std::string& name) {
      for (const int access : {R_OK, W_OK, X_OK}) {
        retry_transient_unless_stale(target_.options(),
                                     [&] { granted |= parent.at(name).allows(access) ? access : 0; });
      }
    });
  });
  inode.rare_fields().granted = granted;
  return granted;
}

uint32_t OriginalLoader::granted_beyond_mode(TreeLock& lock, Inode& inode) {
  const Attributes& attributes = inode.attributes;
  const bool may_have_acl = inode.is_old() && (inode.is_file() || inode.dir) && !inode.change.is_direct;
  if (!may_have_acl || attributes.uid == ::geteuid() || ::geteuid() == 0) return 0;
  // The view has its own way to show the permissions of an entry with an unmapped id.
  const NamespaceIds& ids = NamespaceIds::of_this_process();
  if (!ids.contain(attributes)) return 0;
  const bool is_member = !ids.groups.may_be_unmapped(attributes.gid) && is_in_group(attributes.gid);
  const uint32_t by_mode = (is_member ? attributes.mode >> 3U : attributes.mode) & 7U;
  const uint32_t by_server = granted(lock, inode);
  return (by_server & ~by_mode) != 0 ? by_server : 0;
}

Xattrs& OriginalLoader::xattrs(TreeLock& lock, Inode& inode) {
  if (!inode.rare_fields().xattrs) {
    Xattrs found;
    // NFS 4.0 and 4.1 support only the last of these three.
    if (inode.is_old() && (supports_xattr(lock, "user.canny") || supports_xattr(lock, acl::access_key) ||
                           supports_xattr(lock, acl::nfs4_key))) {
      opener_.at_original(lock, inode, [&](const Directory& parent, const std::string& name) {
        retry_transient_unless_stale(target_.options(), [&] { found = parent.at(name).xattrs(); });
      });
    }
    if (!inode.rare_fields().xattrs) inode.rare_fields().xattrs = std::move(found);
  }
  return *inode.rare->xattrs;
}

bool OriginalLoader::supports_xattr(TreeLock& lock, const std::string& key) {
  const std::string family = key.starts_with("system.") ? key : key.substr(0, key.find('.'));
  if (const auto known = xattr_support_.find(family); known != xattr_support_.end()) return known->second;
  bool is_supported = false;
  {
    const TreeUnlock unlocked(lock);
    retry_transient(target_.options(), [&] { is_supported = target_.root().metadata().supports_xattr(key); });
  }
  xattr_support_[family] = is_supported;
  return is_supported;
}

const std::string& OriginalLoader::link_text(TreeLock& lock, Inode& inode) {
  if (!inode.attributes.is_symlink()) throw IoError(EINVAL, "read the link", ChangeTree::path_of(inode));
  if (!inode.rare_fields().link_text) {
    if (!inode.is_old()) throw IoError(ESTALE, "read the link", ChangeTree::path_of(inode));
    auto text = opener_.at_original(
        lock, inode, [](const Directory& parent, const std::string& name) { return parent.read_link(name); });
    if (!text) throw IoError(ENOENT, "read the link", ChangeTree::path_of(inode));
    inode.rare_fields().link_text = std::move(text);
  }
  return *inode.rare->link_text;
}

}  // namespace canny
