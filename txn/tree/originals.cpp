#include "txn/tree/originals.hpp"

#include <unistd.h>

#include <cerrno>
#include <climits>

#include "txn/base/names.hpp"
#include "txn/base/process.hpp"
#include "txn/tree/acl.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

bool is_known(const Folder& folder, std::string_view text) {
  return folder.names.contains(text) || folder.gone.contains(text);
}

// A listing answers all later lookups, so it is bought once the misses have cost about as much.
bool is_worth_listing(const Node& directory) {
  return directory.folder->absent.size() >= cost_of_listing(*directory.seen);
}

}  // namespace

bool Originals::is_direct(const Node& directory, std::string_view text) const {
  const PathFilter& filter = tree_.options().is_direct;
  return filter && filter(ChangeTree::path_of(directory, text), false);
}

Name& Originals::adopt(Node& directory, std::string_view text, const Attributes& attributes) {
  const bool bypasses = attributes.is_file() && is_direct(directory, text);
  const bool is_linked = !attributes.is_directory() && attributes.links > 1 && !bypasses;
  const std::pair identity(directory.seen->device, attributes.inode);
  if (const auto other = linked_.find(identity); other != linked_.end() && !attributes.is_directory()) {
    return ChangeTree::add_old_name(directory, text, *other->second);
  }
  Node& node = tree_.add_node(attributes.mode);
  node.attributes = attributes;
  node.seen = std::make_unique<Attributes>(attributes);
  node.is_direct = bypasses;
  if (const auto earlier =
          refreshed_.empty() ? refreshed_.end() : refreshed_.find({directory.id, std::string(text)});
      earlier != refreshed_.end()) {
    node.was_refreshed = true;
    if (earlier->second) node.extra().first_seen = earlier->second;
    refreshed_.erase(earlier);
  }
  if (is_linked) linked_[identity] = &node;
  return ChangeTree::add_old_name(directory, text, node);
}

void Originals::disown(const Node& node) {
  if (node.seen->links > 1) linked_.erase({node.origin->directory->seen->device, node.seen->inode});
}

void Originals::refresh(Node& node, const std::shared_ptr<const Attributes>& first_seen) {
  disown(node);
  while (Name* name = node.names) {
    name->directory->folder->unfetched.emplace(name->text);
    refreshed_[{name->directory->id, std::string(name->text)}] = first_seen;
    tree_.forget_name(*name);
  }
}

// An NFS client serves names and misses from its cache for up to a minute. A forced stat of a directory makes
// it drop them if the directory has changed, so the job sees every name as it was when the job began, or
// later.
void Originals::revalidate(TreeLock& lock, Node& directory) {
  if (directory.folder->is_revalidated) return;
  std::optional<Attributes> now;
  locator_.in_directory(lock, directory.id, [&](const Directory& opened) {
    persist_unless_stale(site_.target(), [&] { now = opened.at("").find(Freshness::fresh); });
  });
  if (std::exchange(directory.folder->is_revalidated, true) || directory.folder->is_probed) return;
  const bool is_as_on_target = directory.id != root_node && !(directory.extras && directory.extras->lies_at);
  if (now && is_as_on_target && now->inode == directory.seen->inode)
    directory.attributes = *directory.seen = *now;
}

Name* Originals::find(TreeLock& lock, Node& directory, std::string_view text) {
  if (text.size() > NAME_MAX) throw IoError(ENAMETOOLONG, "look at", ChangeTree::path_of(directory, text));
  Folder& folder = *directory.folder;
  if (Name* name = ChangeTree::find_name(directory, text)) return name;
  if (!directory.is_old() || folder.gone.contains(text) || is_hidden(text)) return nullptr;

  if (!folder.is_listed) revalidate(lock, directory);
  if (!folder.is_listed && is_worth_listing(directory)) {
    try {
      list_names(lock, directory);
    } catch (const IoError& error) {
      if (error.code() != EACCES) throw;
      folder.absent.clear();
    }
  }
  const bool is_absent = folder.is_listed ? !folder.unfetched.contains(text) : folder.absent.contains(text);
  if (is_absent && !is_direct(directory, text)) return ChangeTree::find_name(directory, text);

  const std::string entry(text);
  std::optional<Attributes> found;
  Duration took{};
  unless_gone([&] { scout_.prepare_lookup(lock, directory, locator_.directory(lock, directory.id)); });
  locator_.in_directory(lock, directory.id, [&](const Directory& opened) {
    const Clock::time_point start = Clock::now();
    persist_unless_stale(site_.target(), [&] { found = opened.at(entry).find(); });
    took = since(start);
  });
  if (found) Scout::note_lookup(directory, took);
  folder.unfetched.erase(entry);
  if (is_known(folder, text)) return ChangeTree::find_name(directory, text);
  if (found) return &adopt(directory, text, *found);
  if (!folder.is_listed) folder.absent.insert(entry);
  return nullptr;
}

void Originals::list_names(TreeLock& lock, Node& directory) {
  Folder& folder = *directory.folder;
  if (!directory.is_old() || folder.is_listed) return;
  std::vector<DirectoryItem> items;
  locator_.in_directory(lock, directory.id, [&](const Directory& opened) {
    persist_unless_stale(site_.target(), [&] { items = opened.list(); });
  });
  if (std::exchange(folder.is_listed, true)) return;
  for (DirectoryItem& item : items) {
    // The kernel remembers a miss, so a name that has appeared since stays out of sight.
    if (is_hidden(item.name) || is_known(folder, item.name) || folder.absent.contains(item.name)) continue;
    folder.unfetched.insert(std::move(item.name));
  }
  folder.absent.clear();
}

void Originals::fetch_all(TreeLock& lock, Node& directory) {
  Folder& folder = *directory.folder;
  tree_.wait(lock, [&] { return !folder.is_loading; });
  if (!directory.is_old() || (folder.is_listed && folder.unfetched.empty())) return;
  folder.is_loading = true;
  const Finally over([&] {
    folder.is_loading = false;
    tree_.signal();
  });

  list_names(lock, directory);
  const std::vector<std::string> names(folder.unfetched.begin(), folder.unfetched.end());
  std::vector<std::optional<Attributes>> found(names.size());
  locator_.in_directory(lock, directory.id, [&](const Directory& opened) {
    // Most answers came with the listing and are cached, so a worker takes several.
    const size_t stride = 1 + names.size() / 32;
    site_.pool().for_each((names.size() + stride - 1) / stride, [&](size_t part) {
      for (size_t i = part * stride; i < std::min(names.size(), (part + 1) * stride); ++i) {
        persist_unless_stale(site_.target(), [&] { found[i] = opened.at(names[i]).find(); });
      }
    });
  });
  for (size_t i = 0; i < names.size(); ++i) {
    if (folder.unfetched.erase(names[i]) > 0 && found[i] && !is_known(folder, names[i])) {
      adopt(directory, names[i], *found[i]);
    }
  }
}

void Originals::read_directory(TreeLock& lock, Node& directory) {
  fetch_all(lock, directory);
  Node* const parent = directory.parent();
  if (std::exchange(directory.folder->was_read, true) || parent == nullptr || !parent->folder->was_read)
    return;
  fetch_subdirectories_later(directory);
  if (listings_ahead_.are_all_back()) fetch_subdirectories_later(*parent);
}

void Originals::fetch_subdirectories_later(const Node& directory) {
  for (const auto& [text, name] : directory.folder->names) {
    if (!name.node->is_directory() || !name.node->is_old() || name.node->folder->is_listed) continue;
    listings_ahead_.send([this, &node = *name.node](TreeLock& lock) {
      if (!node.folder->is_loading) fetch_all(lock, node);
    });
  }
}

bool Originals::is_empty(TreeLock& lock, Node& directory) {
  if (directory.folder->names.empty()) list_names(lock, directory);
  return directory.folder->names.empty() && directory.folder->unfetched.empty();
}

void Originals::probe(TreeLock& lock, Node& directory) {
  Folder& folder = *directory.folder;
  if (folder.is_probed) return;
  revalidate(lock, directory);
  const Attributes seen = *directory.seen;
  bool is_writable = seen.uid == ::geteuid() && (seen.mode & (S_IWUSR | S_IXUSR)) == (S_IWUSR | S_IXUSR);
  if (!is_writable) {
    is_writable = locator_.at_origin(lock, directory, [](const Directory& parent, const std::string& name) {
      return parent.at(name).allows(W_OK | X_OK);
    });
  }
  const bool has_default_acl = xattrs(lock, directory).contains(acl::default_key);
  if (std::exchange(folder.is_probed, true)) return;
  folder.is_writable = is_writable;
  folder.has_default_acl = has_default_acl;
  folder.device = seen.device;
  // Its entries are staged in the target's root, and would inherit from that.
  if (!is_writable) folder.sets_group = folder.sets_acl = true;
}

void Originals::probe_umask(TreeLock& lock, Node& directory) {
  Folder& folder = *directory.folder;
  if (folder.is_umask_probed || !directory.is_old()) return;
  const Xattrs& known = xattrs(lock, directory);
  const std::string nfs4_acl = known.contains(acl::nfs4_key) ? known.at(acl::nfs4_key) : "";
  if (folder.is_writable && acl::is_inheritable(nfs4_acl)) {
    if (!inherited_permissions_.contains(nfs4_acl)) {
      const uint32_t permissions = tree_.courier().probe_umask(lock, directory);
      inherited_permissions_[nfs4_acl] = permissions;
    }
    if (const uint32_t permissions = inherited_permissions_.at(nfs4_acl); permissions != 0) {
      folder.inherited_permissions = permissions;
      folder.has_default_acl = true;
    }
  }
  folder.is_umask_probed = true;
}

uint32_t Originals::granted_beyond_mode(TreeLock& lock, Node& node) {
  const Attributes& attributes = node.attributes;
  const bool may_have_acl = node.is_old() && (node.is_file() || node.folder) && !node.is_direct;
  if (!may_have_acl || attributes.uid == ::geteuid() || ::geteuid() == 0) return 0;
  if (node.extra().granted) return *node.extras->granted;
  const uint32_t by_mode = (is_in_group(attributes.gid) ? attributes.mode >> 3U : attributes.mode) & 7U;
  uint32_t granted = 0;
  unless_gone([&] {
    locator_.at_origin(lock, node, [&](const Directory& parent, const std::string& name) {
      for (const int access : {R_OK, W_OK, X_OK}) {
        persist_unless_stale(site_.target(), [&] { granted |= parent.at(name).allows(access) ? access : 0; });
      }
    });
  });
  return *(node.extra().granted = (granted & ~by_mode) != 0 ? granted : 0);
}

Xattrs& Originals::xattrs(TreeLock& lock, Node& node) {
  if (!node.extra().xattrs) {
    Xattrs found;
    // NFS 4.0 and 4.1 have only the last of these.
    if (node.is_old() && (supports_xattr(lock, "user.canny") || supports_xattr(lock, acl::access_key) ||
                          supports_xattr(lock, acl::nfs4_key))) {
      locator_.at_origin(lock, node, [&](const Directory& parent, const std::string& name) {
        persist_unless_stale(site_.target(), [&] { found = parent.at(name).xattrs(); });
      });
    }
    if (!node.extra().xattrs) node.extra().xattrs = std::move(found);
  }
  return *node.extras->xattrs;
}

bool Originals::supports_xattr(TreeLock& lock, const std::string& key) {
  const std::string family = key.starts_with("system.") ? key : key.substr(0, key.find('.'));
  if (const auto known = xattr_support_.find(family); known != xattr_support_.end()) return known->second;
  bool is_supported = false;
  {
    const Unlocked unlocked(lock);
    persist(site_.target(), [&] { is_supported = site_.root().inode().supports_xattr(key); });
  }
  return xattr_support_[family] = is_supported;
}

const std::string& Originals::link_text(TreeLock& lock, Node& node) {
  if (!node.attributes.is_symlink()) throw IoError(EINVAL, "read the link", ChangeTree::path_of(node));
  if (!node.extra().link_text) {
    if (!node.is_old()) throw IoError(ESTALE, "read the link", ChangeTree::path_of(node));
    auto text = locator_.at_origin(
        lock, node, [](const Directory& parent, const std::string& name) { return parent.read_link(name); });
    if (!text) throw IoError(ENOENT, "read the link", ChangeTree::path_of(node));
    node.extra().link_text = std::move(text);
  }
  return *node.extras->link_text;
}

}  // namespace canny
