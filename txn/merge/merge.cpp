#include "txn/merge/merge.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>

#include "txn/base/escape.hpp"
#include "txn/base/names.hpp"
#include "txn/merge/patch_copy.hpp"
#include "txn/tree/attributes.hpp"

namespace canny {
namespace {

// A name of the part's, and the coordinator's node that is to gain or lose it.
struct NameChange {
  const Dentry* name = nullptr;
  Inode* inode = nullptr;
  size_t depth = 0;
  bool is_rival = false;  // it must make do with a name beside this one
};

size_t depth_of(const Dentry& name) {
  size_t depth = 0;
  for (const Dentry* at = &name; at != nullptr && at->directory != nullptr; ++depth)
    at = at->directory->names != nullptr ? at->directory->names : at->directory->original.dentry;
  return depth;
}

bool is_there(const Inode& inode) { return inode.id == root_inode || inode.attributes.links > 0; }

bool has_new_name(const Inode& inode) {
  const Dentry* name = inode.names;
  while (name != nullptr && name->is_original) name = name->next;
  return name != nullptr;
}

// True if they would set the same attribute to different values. Times do not count.
bool is_contradicted(const AttributeChange& change, const AttributeChange& other) {
  const auto differ = [](const auto& one, const auto& another) { return one && another && one != another; };
  return differ(change.permissions, other.permissions) || differ(change.uid, other.uid) ||
         differ(change.gid, other.gid) || std::ranges::any_of(change.xattrs, [&](const auto& xattr) {
           return other.xattrs.contains(xattr.first) && other.xattrs.at(xattr.first) != xattr.second;
         });
}

class Merger {
 public:
  Merger(const Works& works, const ChangeTree& theirs, BaseVersion base, const std::string& node_name,
         MergeReport& report)
      : works_(works),
        theirs_(theirs),
        node_name_(node_name),
        report_(report),
        adoption_(works, call_.lock, theirs, base) {}

  void run() {
    theirs_.for_each([&](const Inode& inode) {
      if (!inode.dir) return;
      for (const auto& [text, name] : inode.dir->removed) {
        if (!is_hidden(text)) gone_[name.inode].push_back(&name);
      }
    });
    theirs_.for_each([&](const Inode& inode) {
      inode.is_old() ? judge_old(inode) : add_names(inode, adoption_.copy_of(inode));
    });
    std::ranges::stable_sort(departures_, std::greater(), &NameChange::depth);
    std::ranges::stable_sort(arrivals_, std::less(), &NameChange::depth);
    for (const NameChange& change : departures_) depart(change);
    for (const NameChange& change : arrivals_) arrive(change);
    for (const auto& [theirs, ours] : patches_)
      copy_patch(works_.context, call_.lock, *theirs, *adoption_.copy_of(*theirs), *ours);
    for (const auto& [theirs, ours] : settings_)
      change_attributes(works_.context, call_.lock, *ours, theirs->dirty_attributes());
    for (const NameChange& change : departures_) tree_.changed(*change.inode);
    for (const NameChange& change : arrivals_) tree_.changed(*change.inode);
    adoption_.finish();
  }

 private:
  void conflict(std::string path, std::string_view what) {
    report_.conflicts.push_back(
        {std::move(path), fmt::format("was {} on {} and also changed elsewhere", what, node_name_)});
  }

  void add_names(const Inode& theirs, Inode* ours) {
    for (const Dentry* name = theirs.names; name != nullptr && ours != nullptr; name = name->next) {
      const bool is_new_to_it = !name->is_original || ours == adoption_.copy_of(theirs);
      if (is_new_to_it && !name->is_temp) arrivals_.push_back({name, ours, depth_of(*name)});
    }
  }

  void judge_rivalry(const Inode& theirs, const Inode* ours, bool is_edited) {
    if (is_edited) {
      arrivals_.push_back({theirs.committed_name(), adoption_.copy_of(theirs), SIZE_MAX, true});
    } else if (!is_same_removal(theirs, ours)) {
      conflict(ChangeTree::path_of(theirs), is_there(theirs) ? "changed" : "removed");
    }
  }

  void judge_old(const Inode& theirs) {
    Inode* const ours = adoption_.counterpart(theirs);
    const bool is_edited = theirs.change.is_edited && theirs.committed_name() != nullptr;
    const bool is_set = !theirs.dirty_attributes().empty() && is_there(theirs);
    std::vector<const Dentry*>& gone = gone_[&theirs];
    if (adoption_.has_rival(theirs) && !goes_with_rival(theirs, ours)) {
      return judge_rivalry(theirs, ours, is_edited);
    }
    if (ours == nullptr) return;
    const bool is_replaced =
        is_edited && theirs.will_be_replaced() && ours->references.opens == 0 && !ours->change.is_direct;
    for (const Dentry* name = theirs.names; name != nullptr && is_replaced; name = name->next) {
      if (name->is_original) gone.push_back(name);
    }
    for (const Dentry* name : gone) departures_.push_back({name, ours, depth_of(*name)});
    add_names(theirs, is_replaced ? adoption_.copy_of(theirs) : ours);
    if (is_replaced || (!theirs.change.is_edited && !is_set)) return;
    if (theirs.change.is_edited) patches_.emplace_back(&theirs, ours);
    if (is_set && !ours->change.is_direct) settings_.emplace_back(&theirs, ours);
    report_.stale.emplace(ours->id, "");
    // The kernel keeps a file's size for as long as it knows the file.
    for (const Dentry* name = ours->names; name != nullptr && !ours->dir; name = name->next)
      report_.stale.emplace(name->directory->id, name->text);
  }

  // A file may live on under other names.
  [[nodiscard]] bool is_same_removal(const Inode& theirs, const Inode* ours) {
    const auto is_still_there = [&](const Dentry* name) {
      const Inode* directory = adoption_.counterpart(*name->directory);
      return directory != nullptr && ChangeTree::find_name(*directory, name->text) != nullptr;
    };
    // If this part has put something under the name, it is that entry's arrival which conflicts.
    const auto was_rewritten = [&](const Dentry* name) {
      return is_still_there(name) && ChangeTree::find_name(*name->directory, name->text) == nullptr;
    };
    if (ours == nullptr || !is_there(*ours))
      return !is_there(theirs) && std::ranges::none_of(gone_[&theirs], was_rewritten);
    return !ours->dir && !has_new_name(theirs) && theirs.dirty_attributes().empty() &&
           ours->attributes.links <= theirs.attributes.links &&
           std::ranges::none_of(gone_[&theirs], is_still_there);
  }

  // New entries, new links and the same attributes go with whatever else happened to what is still there.
  [[nodiscard]] bool goes_with_rival(const Inode& theirs, const Inode* ours) {
    if (theirs.change.is_edited || !gone_[&theirs].empty()) return false;
    const AttributeChange change = theirs.dirty_attributes();
    if (ours == nullptr || !is_there(*ours)) return change.empty() && !has_new_name(theirs);
    if (ours->dir || change.empty()) return !is_contradicted(change, ours->dirty_attributes());
    return ours->attributes.mode == theirs.attributes.mode && ours->attributes.gid == theirs.attributes.gid &&
           change.xattrs.empty() && !change.modified;
  }

  void note_entry(Inode& directory, std::string_view text, int subdirectories) {
    touch_directory(tree_, directory, subdirectories);
    report_.stale.emplace(directory.id, "");
    report_.stale.emplace(directory.id, text);
  }

  void depart(const NameChange& change) {
    Inode& inode = *change.inode;
    Inode* directory = adoption_.counterpart(*change.name->directory);
    Dentry* name = directory != nullptr
                       ? works_.context.loader.find(call_.lock, *directory, change.name->text)
                       : nullptr;
    if (name == nullptr || name->inode != &inode) return;
    const bool is_removed_directory = inode.dir && change.name->inode->names == nullptr;
    if (inode.change.is_direct || (is_removed_directory && !inode.dir->children.empty()))
      return conflict(ChangeTree::path_of(inode), "removed");
    note_entry(*directory, name->text, inode.dir ? -1 : 0);
    tree_.remove_name(*name);
    if (is_removed_directory) inode.attributes.links = 0;
    if (!inode.dir) inode.attributes.links = std::max(inode.attributes.links, 1U) - 1;
    inode.attributes.changed = ChangeTree::now();
    report_.stale.emplace(inode.id, "");
  }

  void arrive(const NameChange& change) {
    const Dentry& wanted = *change.name;
    Inode& inode = *change.inode;
    if (inode.dir && inode.names != nullptr) return;
    Inode* directory = adoption_.counterpart(*wanted.directory);
    bool is_rival = change.is_rival;
    for (const Inode* above = directory; above != &tree_.root(); above = above->parent()) {
      // Another node has removed the directory, or moved it into this one.
      if (above != nullptr && above != &inode) continue;
      directory = &tree_.root();
      is_rival = true;
      break;
    }
    std::string text(wanted.text);
    const Dentry* occupant = works_.context.loader.find(call_.lock, *directory, text);
    const bool is_new_directory = inode.dir && !wanted.inode->is_old();
    if (!is_rival && is_new_directory && occupant != nullptr && occupant->inode->dir)
      return join(*wanted.inode, *occupant->inode);
    if (is_rival || occupant != nullptr) {
      text = free_name_beside(*directory, text);
      conflict(ChangeTree::path_of(*wanted.directory, wanted.text), "written");
      report_.conflicts.back().reason += "; that version is " + escape(ChangeTree::path_of(*directory, text));
    }
    tree_.add_name(*directory, text, inode);
    if (!inode.dir) ++inode.attributes.links;
    if (directory != adoption_.copy_of(*wanted.directory)) note_entry(*directory, text, inode.dir ? 1 : 0);
    if (&inode != adoption_.copy_of(*wanted.inode)) report_.stale.emplace(inode.id, "");
  }

  void join(const Inode& theirs, Inode& ours) {
    works_.context.loader.probe(call_.lock, ours);
    adoption_.identify(theirs, ours);
    if (is_contradicted(theirs.dirty_attributes(), ours.dirty_attributes()))
      return conflict(ChangeTree::path_of(theirs), "given its attributes");
    if (!theirs.dirty_attributes().empty()) settings_.emplace_back(&theirs, &ours);
    report_.stale.emplace(ours.id, "");
  }

  std::string free_name_beside(Inode& directory, const std::string& text) {
    for (std::string suffix = ".conflict-" + node_name_;; suffix += "_") {
      std::string name = text.substr(0, NAME_MAX - std::min<size_t>(suffix.size(), NAME_MAX)) + suffix;
      if (works_.context.loader.find(call_.lock, directory, name) == nullptr) return name;
    }
  }

  const Works& works_;
  const ChangeTree& theirs_;
  const std::string& node_name_;
  MergeReport& report_;
  ChangeTree& tree_ = works_.context.tree;
  ChangeTree::Operation call_{tree_};
  StagedImport adoption_;

  std::unordered_map<const Inode*, std::vector<const Dentry*>> gone_;
  std::vector<NameChange> departures_;
  std::vector<NameChange> arrivals_;
  std::vector<std::pair<const Inode*, Inode*>> patches_;
  std::vector<std::pair<const Inode*, Inode*>> settings_;
};

}  // namespace

void merge_part(const Works& works, const ChangeTree& theirs, BaseVersion base, const std::string& node_name,
                MergeReport& report) {
  Merger(works, theirs, base, node_name, report).run();
}

}  // namespace canny
