#include "txn/merge/merge.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <functional>
#include <string_view>
#include <unordered_map>

#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/merge/patch_copy.hpp"
#include "txn/merge/staged_import.hpp"
#include "txn/tree/attributes.hpp"
#include "txn/tree/placeholders.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {
namespace {

// A name in the part's tree, and the coordinator's inode that gains or loses that name.
struct NameChange {
  const Dentry* name = nullptr;
  Inode* inode = nullptr;
  size_t depth = 0;
  bool is_conflicting = false;  // The inode gets a conflict name instead of this name.
};

// For a directory that has been removed, this follows the name that the directory had on the target.
size_t depth_of(const Dentry& name) REQUIRES(tree_mutex) {
  size_t depth = 0;
  for (const Dentry* at = &name; at != nullptr && at->directory != nullptr; ++depth)
    at = at->directory->names != nullptr ? at->directory->names : at->directory->original.dentry;
  return depth;
}

bool still_exists(const Inode& inode) REQUIRES(tree_mutex) {
  return inode.id == root_inode || inode.attributes.links > 0;
}

bool has_new_name(const Inode& inode) REQUIRES(tree_mutex) {
  const Dentry* name = inode.names;
  while (name != nullptr && name->is_original) name = name->next;
  return name != nullptr;
}

// Returns true if the two changes set the same attribute to different values. Times are ignored.
bool attributes_conflict(const AttributeChange& change, const AttributeChange& other) {
  const auto differ = [](const auto& one, const auto& another) { return one && another && one != another; };
  return differ(change.permissions, other.permissions) || differ(change.uid, other.uid) ||
         differ(change.gid, other.gid) || std::ranges::any_of(change.xattrs, [&](const auto& xattr) {
           return other.xattrs.contains(xattr.first) && other.xattrs.at(xattr.first) != xattr.second;
         });
}

// Merger first works out all changes, and then applies them. The tree is locked for the life of the object,
// except during waits for the target.
class Merger {
 public:
  Merger(TreeContext& context, TreeLock& lock, ManifestWriter& manifest_writer, const ChangeTree& theirs,
         BaseVersion base, const std::string& node_name, MergeReport& report) REQUIRES(tree_mutex)
      : context_(context),
        theirs_(theirs),
        node_name_(node_name),
        report_(report),
        lock_(lock),
        import_(context, manifest_writer, lock_, theirs, base) {}

  void run() REQUIRES(tree_mutex) {
    theirs_.for_each([&](const Inode& inode) REQUIRES(tree_mutex) {
      if (!inode.dir) return;
      for (const auto& [text, name] : inode.dir->removed) {
        if (!is_hidden_name(text)) removed_names_[name.inode].push_back(&name);
      }
    });
    theirs_.for_each([&](const Inode& inode) REQUIRES(tree_mutex) {
      if (inode.is_old()) {
        plan_old_inode(inode);
      } else {
        plan_additions(inode, import_.copy_of(inode));
      }
    });
    // A directory must be empty before it is removed, and must exist before entries are added to it.
    std::ranges::stable_sort(removals_, std::greater(), &NameChange::depth);
    std::ranges::stable_sort(additions_, std::less(), &NameChange::depth);
    for (const NameChange& change : removals_) apply_removal(change);
    for (const NameChange& change : additions_) apply_addition(change);
    for (const auto& [theirs, ours] : patches_)
      copy_patch(context_, lock_, *theirs, *import_.copy_of(*theirs), *ours);
    for (const auto& [theirs, ours] : attribute_changes_)
      change_attributes(context_, lock_, *ours, theirs->dirty_attributes());
    for (const NameChange& change : removals_) tree_.mark_changed(*change.inode);
    for (const NameChange& change : additions_) tree_.mark_changed(*change.inode);
    import_.finish();
    report_.stale.insert(import_.stale().begin(), import_.stale().end());
  }

 private:
  void report_conflict(std::string path, std::string_view what) {
    report_.conflicts.push_back(
        {std::move(path), fmt::format("was {} on {} and also changed elsewhere", what, node_name_)});
  }

  void plan_additions(const Inode& theirs, Inode* ours) REQUIRES(tree_mutex) {
    for (const Dentry* name = theirs.names; name != nullptr && ours != nullptr; name = name->next) {
      const bool is_new_name = !name->is_original || ours == import_.copy_of(theirs);
      if (is_new_name && !name->is_temp) additions_.push_back({name, ours, depth_of(*name)});
    }
  }

  // The part's version of an edited file is kept under a conflict name. SIZE_MAX sorts that name last.
  void plan_conflicting_change(const Inode& theirs, const Inode* ours, bool is_edited) REQUIRES(tree_mutex) {
    if (is_edited) {
      additions_.push_back({theirs.committed_name(), import_.copy_of(theirs), SIZE_MAX, true});
    } else if (!is_same_removal(theirs, ours)) {
      report_conflict(ChangeTree::path_of(theirs), still_exists(theirs) ? "changed" : "removed");
    }
  }

  void plan_old_inode(const Inode& theirs) REQUIRES(tree_mutex) {
    Inode* const ours = import_.counterpart(theirs);
    const bool is_edited = theirs.change.is_edited && theirs.committed_name() != nullptr;
    const bool has_new_attributes = !theirs.dirty_attributes().empty() && still_exists(theirs);
    std::vector<const Dentry*>& removed = removed_names_[&theirs];
    if (import_.was_changed_elsewhere(theirs) && !is_compatible_change(theirs, ours)) {
      plan_conflicting_change(theirs, ours, is_edited);
      return;
    }
    if (ours == nullptr) return;
    // If the part rewrote the whole file, its staged copy takes over all of the file's names. But if this
    // node has the file open, or writes it directly, the inode must stay, and the bytes are copied as a
    // patch.
    const bool is_replaced =
        is_edited && theirs.will_be_replaced() && ours->references.opens == 0 && !ours->change.is_direct;
    for (const Dentry* name = theirs.names; name != nullptr && is_replaced; name = name->next) {
      if (name->is_original) removed.push_back(name);
    }
    for (const Dentry* name : removed) removals_.push_back({name, ours, depth_of(*name)});
    plan_additions(theirs, is_replaced ? import_.copy_of(theirs) : ours);
    if (is_replaced || (!theirs.change.is_edited && !has_new_attributes)) return;
    if (theirs.change.is_edited) patches_.emplace_back(&theirs, ours);
    if (has_new_attributes && !ours->change.is_direct) attribute_changes_.emplace_back(&theirs, ours);
    report_.stale.emplace(ours->id, "");
    // The kernel keeps a file's size for as long as it caches the file, so each name of the file is stale
    // too.
    for (const Dentry* name = ours->names; name != nullptr && !ours->dir; name = name->next)
      report_.stale.emplace(name->directory->id, name->text);
  }

  // Returns true if the part has only removed names that were removed elsewhere too. A file may still exist
  // under other names.
  [[nodiscard]] bool is_same_removal(const Inode& theirs, const Inode* ours) REQUIRES(tree_mutex) {
    const auto name_still_exists = [&](const Dentry* name) REQUIRES(tree_mutex) {
      const Inode* directory = import_.counterpart(*name->directory);
      return directory != nullptr && directory->dir->has_child(name->text);
    };
    // If this part has also put a new entry under the name, apply_addition() reports the conflict instead.
    const auto was_rewritten = [&](const Dentry* name) REQUIRES(tree_mutex) {
      return name_still_exists(name) && !name->directory->dir->has_child(name->text);
    };
    if (ours == nullptr || !still_exists(*ours))
      return !still_exists(theirs) && std::ranges::none_of(removed_names_[&theirs], was_rewritten);
    return !ours->dir && !has_new_name(theirs) && theirs.dirty_attributes().empty() &&
           ours->attributes.links <= theirs.attributes.links &&
           std::ranges::none_of(removed_names_[&theirs], name_still_exists);
  }

  // Returns true if the part's change can be combined with the change that was made elsewhere. As long as the
  // inode still exists, the part may add entries to it, add hard links to it, and set attributes that agree.
  [[nodiscard]] bool is_compatible_change(const Inode& theirs, const Inode* ours) REQUIRES(tree_mutex) {
    if (theirs.change.is_edited || !removed_names_[&theirs].empty()) return false;
    const AttributeChange change = theirs.dirty_attributes();
    if (ours == nullptr || !still_exists(*ours)) return change.empty() && !has_new_name(theirs);
    if (ours->dir || change.empty()) return !attributes_conflict(change, ours->dirty_attributes());
    return ours->attributes.mode == theirs.attributes.mode && ours->attributes.gid == theirs.attributes.gid &&
           change.xattrs.empty() && !change.modified;
  }

  void note_entry_change(Inode& directory, std::string_view text, int subdirectories) REQUIRES(tree_mutex) {
    touch_directory(tree_, directory, subdirectories);
    report_.stale.emplace(directory.id, "");
    report_.stale.emplace(directory.id, text);
  }

  void apply_removal(const NameChange& change) REQUIRES(tree_mutex) {
    Inode& inode = *change.inode;
    Inode* directory = import_.counterpart(*change.name->directory);
    Dentry* name =
        directory != nullptr ? context_.loader.find(lock_, *directory, change.name->text) : nullptr;
    if (name == nullptr || name->inode != &inode) return;
    const bool is_removed_directory = inode.dir && change.name->inode->names == nullptr;
    if (inode.change.is_direct || (is_removed_directory && inode.dir->has_children())) {
      report_conflict(ChangeTree::path_of(inode), "removed");
      return;
    }
    note_entry_change(*directory, name->text, inode.dir ? -1 : 0);
    tree_.remove_name(*name);
    if (is_removed_directory) inode.attributes.links = 0;
    if (!inode.dir) inode.attributes.links = std::max(inode.attributes.links, 1U) - 1;
    inode.attributes.changed = ChangeTree::now();
    report_.stale.emplace(inode.id, "");
  }

  void apply_addition(const NameChange& change) REQUIRES(tree_mutex) {
    const Dentry& their_name = *change.name;
    Inode& inode = *change.inode;
    if (inode.dir && inode.names != nullptr) return;
    Inode* directory = import_.counterpart(*their_name.directory);
    bool is_conflicting = change.is_conflicting;
    for (const Inode* above = directory; above != &tree_.root(); above = above->parent()) {
      if (above != nullptr && above != &inode) continue;
      // Another node has removed the parent directory, or has moved it into the directory that is being
      // added. The entry then goes to the target's root.
      directory = &tree_.root();
      is_conflicting = true;
      break;
    }
    std::string text(their_name.text);
    const Dentry* occupant = context_.loader.find(lock_, *directory, text);
    const bool is_new_directory = inode.dir && !their_name.inode->is_old();
    if (!is_conflicting && is_new_directory && occupant != nullptr && occupant->inode->dir) {
      merge_directories(*their_name.inode, *occupant->inode);
      return;
    }
    if (is_conflicting || occupant != nullptr) {
      text = unused_conflict_name(*directory, text);
      report_conflict(ChangeTree::path_of(*their_name.directory, their_name.text), "written");
      report_.conflicts.back().reason += "; that version is " + escape(ChangeTree::path_of(*directory, text));
    }
    tree_.add_name(*directory, text, inode);
    if (!inode.dir) ++inode.attributes.links;
    if (directory != import_.copy_of(*their_name.directory))
      note_entry_change(*directory, text, inode.dir ? 1 : 0);
    if (&inode != import_.copy_of(*their_name.inode)) report_.stale.emplace(inode.id, "");
  }

  void merge_directories(const Inode& theirs, Inode& ours) REQUIRES(tree_mutex) {
    publish_placeholders(tree_, ours);
    context_.loader.probe(lock_, ours);
    import_.set_counterpart(theirs, ours);
    if (attributes_conflict(theirs.dirty_attributes(), ours.dirty_attributes())) {
      report_conflict(ChangeTree::path_of(theirs), "given its attributes");
      return;
    }
    if (!theirs.dirty_attributes().empty()) attribute_changes_.emplace_back(&theirs, &ours);
    report_.stale.emplace(ours.id, "");
  }

  std::string unused_conflict_name(Inode& directory, const std::string& text) REQUIRES(tree_mutex) {
    for (std::string suffix = ".conflict-" + node_name_;; suffix += "_") {
      std::string name = text.substr(0, NAME_MAX - std::min<size_t>(suffix.size(), NAME_MAX)) + suffix;
      if (context_.loader.find(lock_, directory, name) == nullptr) return name;
    }
  }

  TreeContext& context_;
  const ChangeTree& theirs_;
  const std::string& node_name_;
  MergeReport& report_;
  ChangeTree& tree_ = context_.tree;
  TreeLock& lock_;
  StagedImport import_;

  // For each old inode of the part, these are the original names that the inode loses.
  std::unordered_map<const Inode*, std::vector<const Dentry*>> removed_names_;
  std::vector<NameChange> removals_;
  std::vector<NameChange> additions_;
  // Each pair is an inode of the part and the coordinator's inode for it.
  std::vector<std::pair<const Inode*, Inode*>> patches_;
  std::vector<std::pair<const Inode*, Inode*>> attribute_changes_;
};

}  // namespace

void merge_tree(TreeContext& context, ManifestWriter& manifest_writer, const ChangeTree& theirs,
                BaseVersion base, const std::string& node_name, MergeReport& report) {
  ChangeTree::Operation operation(context.tree);
  Merger(context, operation.lock, manifest_writer, theirs, base, node_name, report).run();
}

}  // namespace canny
