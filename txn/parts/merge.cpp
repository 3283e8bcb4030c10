#include "txn/parts/merge.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>

#include "txn/base/escape.hpp"
#include "txn/base/names.hpp"
#include "txn/parts/patch_copy.hpp"
#include "txn/tree/attributes.hpp"

namespace canny {
namespace {

// A name of the part's, and the coordinator's node that is to gain or lose it.
struct NameChange {
  const Name* name = nullptr;
  Node* node = nullptr;
  size_t depth = 0;
  bool is_rival = false;  // it must make do with a name beside this one
};

size_t depth_of(const Name& name) {
  size_t depth = 0;
  for (const Name* at = &name; at != nullptr && at->directory != nullptr; ++depth)
    at = at->directory->names != nullptr ? at->directory->names : at->directory->origin;
  return depth;
}

bool is_there(const Node& node) { return node.id == root_node || node.attributes.links > 0; }

bool has_new_name(const Node& node) {
  const Name* name = node.names;
  while (name != nullptr && name->on_disk) name = name->next;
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
  Merger(const Works& works, const ChangeTree& theirs, BaseMark base, const std::string& node,
         MergeReport& report)
      : works_(works),
        theirs_(theirs),
        node_(node),
        report_(report),
        adoption_(works, call_.lock, theirs, base) {}

  void run() {
    theirs_.for_each([&](const Node& node) {
      if (!node.folder) return;
      for (const auto& [text, name] : node.folder->gone) {
        if (!is_hidden(text)) gone_[name.node].push_back(&name);
      }
    });
    theirs_.for_each([&](const Node& node) {
      node.is_old() ? judge_old(node) : add_names(node, adoption_.copy_of(node));
    });
    std::ranges::stable_sort(departures_, std::greater(), &NameChange::depth);
    std::ranges::stable_sort(arrivals_, std::less(), &NameChange::depth);
    for (const NameChange& change : departures_) depart(change);
    for (const NameChange& change : arrivals_) arrive(change);
    for (const auto& [theirs, ours] : patches_)
      copy_patch(works_.model, call_.lock, *theirs, *adoption_.copy_of(*theirs), *ours);
    for (const auto& [theirs, ours] : settings_)
      change_attributes(works_.model, call_.lock, *ours, theirs->wanted_attributes());
    for (const NameChange& change : departures_) tree_.changed(*change.node);
    for (const NameChange& change : arrivals_) tree_.changed(*change.node);
    adoption_.finish();
  }

 private:
  void conflict(std::string path, std::string_view what) {
    report_.conflicts.push_back(
        {std::move(path), fmt::format("was {} on {} and also changed elsewhere", what, node_)});
  }

  void add_names(const Node& theirs, Node* ours) {
    for (const Name* name = theirs.names; name != nullptr && ours != nullptr; name = name->next) {
      const bool is_new_to_it = !name->on_disk || ours == adoption_.copy_of(theirs);
      if (is_new_to_it && !name->is_temp) arrivals_.push_back({name, ours, depth_of(*name)});
    }
  }

  void judge_rivalry(const Node& theirs, const Node* ours, bool is_edited) {
    if (is_edited) {
      arrivals_.push_back({theirs.lasting_name(), adoption_.copy_of(theirs), SIZE_MAX, true});
    } else if (!is_same_removal(theirs, ours)) {
      conflict(ChangeTree::path_of(theirs), is_there(theirs) ? "changed" : "removed");
    }
  }

  void judge_old(const Node& theirs) {
    Node* const ours = adoption_.counterpart(theirs);
    const bool is_edited = theirs.is_edited && theirs.lasting_name() != nullptr;
    const bool is_set = !theirs.wanted_attributes().empty() && is_there(theirs);
    std::vector<const Name*>& gone = gone_[&theirs];
    if (adoption_.has_rival(theirs) && !goes_with_rival(theirs, ours)) {
      return judge_rivalry(theirs, ours, is_edited);
    }
    if (ours == nullptr) return;
    const bool is_replaced = is_edited && theirs.will_be_replaced() && ours->opens == 0 && !ours->is_direct;
    for (const Name* name = theirs.names; name != nullptr && is_replaced; name = name->next) {
      if (name->on_disk) gone.push_back(name);
    }
    for (const Name* name : gone) departures_.push_back({name, ours, depth_of(*name)});
    add_names(theirs, is_replaced ? adoption_.copy_of(theirs) : ours);
    if (is_replaced || (!theirs.is_edited && !is_set)) return;
    if (theirs.is_edited) patches_.emplace_back(&theirs, ours);
    if (is_set && !ours->is_direct) settings_.emplace_back(&theirs, ours);
    report_.stale.emplace(ours->id, "");
    // The kernel keeps a file's size for as long as it knows the file.
    for (const Name* name = ours->names; name != nullptr && !ours->folder; name = name->next)
      report_.stale.emplace(name->directory->id, name->text);
  }

  // A file may live on under other names.
  [[nodiscard]] bool is_same_removal(const Node& theirs, const Node* ours) {
    const auto is_still_there = [&](const Name* name) {
      const Node* directory = adoption_.counterpart(*name->directory);
      return directory != nullptr && ChangeTree::find_name(*directory, name->text) != nullptr;
    };
    // If this part has put something under the name, it is that entry's arrival which conflicts.
    const auto was_rewritten = [&](const Name* name) {
      return is_still_there(name) && ChangeTree::find_name(*name->directory, name->text) == nullptr;
    };
    if (ours == nullptr || !is_there(*ours))
      return !is_there(theirs) && std::ranges::none_of(gone_[&theirs], was_rewritten);
    return !ours->folder && !has_new_name(theirs) && theirs.wanted_attributes().empty() &&
           ours->attributes.links <= theirs.attributes.links &&
           std::ranges::none_of(gone_[&theirs], is_still_there);
  }

  // New entries, new links and the same attributes go with whatever else happened to what is still there.
  [[nodiscard]] bool goes_with_rival(const Node& theirs, const Node* ours) {
    if (theirs.is_edited || !gone_[&theirs].empty()) return false;
    const AttributeChange change = theirs.wanted_attributes();
    if (ours == nullptr || !is_there(*ours)) return change.empty() && !has_new_name(theirs);
    if (ours->folder || change.empty()) return !is_contradicted(change, ours->wanted_attributes());
    return ours->attributes.mode == theirs.attributes.mode && ours->attributes.gid == theirs.attributes.gid &&
           change.xattrs.empty() && !change.modified;
  }

  void note_entry(Node& directory, std::string_view text, int subdirectories) {
    stamp_directory(tree_, directory, subdirectories);
    report_.stale.emplace(directory.id, "");
    report_.stale.emplace(directory.id, text);
  }

  void depart(const NameChange& change) {
    Node& node = *change.node;
    Node* directory = adoption_.counterpart(*change.name->directory);
    Name* name = directory != nullptr ? works_.model.originals.find(call_.lock, *directory, change.name->text)
                                      : nullptr;
    if (name == nullptr || name->node != &node) return;
    const bool is_removed_directory = node.folder && change.name->node->names == nullptr;
    if (node.is_direct || (is_removed_directory && !node.folder->names.empty()))
      return conflict(ChangeTree::path_of(node), "removed");
    note_entry(*directory, name->text, node.folder ? -1 : 0);
    tree_.remove_name(*name);
    if (is_removed_directory) node.attributes.links = 0;
    if (!node.folder) node.attributes.links = std::max(node.attributes.links, 1U) - 1;
    node.attributes.changed = ChangeTree::now();
    report_.stale.emplace(node.id, "");
  }

  void arrive(const NameChange& change) {
    const Name& wanted = *change.name;
    Node& node = *change.node;
    if (node.folder && node.names != nullptr) return;
    Node* directory = adoption_.counterpart(*wanted.directory);
    bool is_rival = change.is_rival;
    for (const Node* above = directory; above != &tree_.root(); above = above->parent()) {
      // Another node has removed the directory, or moved it into this one.
      if (above != nullptr && above != &node) continue;
      directory = &tree_.root();
      is_rival = true;
      break;
    }
    std::string text(wanted.text);
    const Name* occupant = works_.model.originals.find(call_.lock, *directory, text);
    const bool is_new_directory = node.folder && !wanted.node->is_old();
    if (!is_rival && is_new_directory && occupant != nullptr && occupant->node->folder)
      return join(*wanted.node, *occupant->node);
    if (is_rival || occupant != nullptr) {
      text = free_name_beside(*directory, text);
      conflict(ChangeTree::path_of(*wanted.directory, wanted.text), "written");
      report_.conflicts.back().reason += "; that version is " + escape(ChangeTree::path_of(*directory, text));
    }
    tree_.add_name(*directory, text, node);
    if (!node.folder) ++node.attributes.links;
    if (directory != adoption_.copy_of(*wanted.directory)) note_entry(*directory, text, node.folder ? 1 : 0);
    if (&node != adoption_.copy_of(*wanted.node)) report_.stale.emplace(node.id, "");
  }

  void join(const Node& theirs, Node& ours) {
    works_.model.originals.probe(call_.lock, ours);
    adoption_.identify(theirs, ours);
    if (is_contradicted(theirs.wanted_attributes(), ours.wanted_attributes()))
      return conflict(ChangeTree::path_of(theirs), "given its attributes");
    if (!theirs.wanted_attributes().empty()) settings_.emplace_back(&theirs, &ours);
    report_.stale.emplace(ours.id, "");
  }

  std::string free_name_beside(Node& directory, const std::string& text) {
    for (std::string suffix = ".conflict-" + node_;; suffix += "_") {
      std::string name = text.substr(0, NAME_MAX - std::min<size_t>(suffix.size(), NAME_MAX)) + suffix;
      if (works_.model.originals.find(call_.lock, directory, name) == nullptr) return name;
    }
  }

  const Works& works_;
  const ChangeTree& theirs_;
  const std::string& node_;
  MergeReport& report_;
  ChangeTree& tree_ = works_.model.tree;
  ChangeTree::Call call_{tree_};
  Adoption adoption_;

  std::unordered_map<const Node*, std::vector<const Name*>> gone_;
  std::vector<NameChange> departures_;
  std::vector<NameChange> arrivals_;
  std::vector<std::pair<const Node*, Node*>> patches_;
  std::vector<std::pair<const Node*, Node*>> settings_;
};

}  // namespace

void merge_part(const Works& works, const ChangeTree& theirs, BaseMark base, const std::string& node,
                MergeReport& report) {
  Merger(works, theirs, base, node, report).run();
}

}  // namespace canny
