#include "txn/parts/handoff.hpp"

#include <fcntl.h>

#include <cerrno>

#include "txn/base/names.hpp"
#include "txn/stall/snapshot.hpp"
#include "txn/tree/borrowed_block.hpp"

namespace canny {
namespace {

std::vector<bool> find_relevant(const ChangeTree& tree) {
  std::vector<bool> is_relevant(tree.next_id());
  std::vector<const Node*> left;
  const auto include = [&](const Node* node) {
    if (node == nullptr || is_relevant[node->id]) return;
    is_relevant[node->id] = true;
    left.push_back(node);
  };
  include(&tree.root());
  tree.for_each([&](const Node& node) {
    if (node.changed_as > 0 || node.staging.place || (node.folder && !node.folder->gone.empty()))
      include(&node);
  });
  while (!left.empty()) {
    const Node& node = *left.back();
    left.pop_back();
    for (const Name* name = node.names; name != nullptr; name = name->next) include(name->directory);
    include(node.staging.place.directory);
    if (node.is_old()) include(node.origin->directory);
    if (!node.folder) continue;
    include(node.folder->pen_of);
    for (const auto& [text, name] : node.folder->gone) include(name.node);
  }
  return is_relevant;
}

// They may lie where nobody has looked yet.
bool has_other_names(const Node& node) {
  return node.is_old() && !node.folder && node.seen->links > 1 && node.attributes.links > 0;
}

class Inheritance {
 public:
  Inheritance(const ChangeTree& base, std::string_view transaction, Model& model)
      : base_(base), transaction_(transaction), model_(model), tree_(model.tree) {}

  void run() {
    tree_.started = base_.started;
    while (tree_.next_id() < base_.next_id()) tree_.reserve_id();
    base_.for_each([&](const Node& theirs) {
      // A directory without a name may still hold what others need.
      const bool is_needed =
          theirs.folder ||
          ((theirs.lasting_name() != nullptr || has_other_names(theirs)) && !theirs.is_direct);
      if (is_needed && (theirs.is_old() || theirs.staging.place)) add(theirs);
    });
    base_.for_each([&](const Node& theirs) {
      if (Node* ours = tree_.find(theirs.id); ours != nullptr && theirs.id != root_node)
        connect(theirs, *ours);
    });
  }

 private:
  void add(const Node& theirs) {
    Node& ours = theirs.id == root_node ? tree_.root() : tree_.add_node(theirs.attributes.mode, theirs.id);
    ours.attributes = theirs.attributes;
    // Each client numbers its file systems as it likes.
    const bool is_on_root_device =
        !theirs.is_old() || theirs.attributes.device == base_.root().attributes.device;
    if (theirs.folder && is_on_root_device) ours.attributes.device = device_;
    ours.seen = std::make_unique<Attributes>(ours.attributes);
    if (theirs.extras) {
      ours.extra().link_text = theirs.extras->link_text;
      ours.extra().xattrs = theirs.extras->xattrs;
    }
    if (!theirs.folder) return;
    Folder& folder = *ours.folder;
    copy_traits(*theirs.folder, folder);
    folder.device = ours.attributes.device;
    for (const auto& [text, name] : theirs.folder->gone) folder.absent.insert(text);
    // A rollback deletes a staged directory with all that it holds, so it need not be told of slots there.
    if (!theirs.is_old()) folder.is_listed = folder.is_logged = folder.is_announced = true;
  }

  void connect(const Node& theirs, Node& ours) {
    for (const Name* name = theirs.names; name != nullptr; name = name->next) {
      if (!name->is_temp) ChangeTree::add_old_name(tree_.get(name->directory->id), name->text, ours);
    }
    if (has_other_names(theirs)) model_.originals.expect_links(ours, device_);
    if (ours.names == nullptr) {
      // It needs an origin to count as old. A merge passes over a hidden one.
      Name& origin =
          ChangeTree::add_old_name(tree_.root(), slot_name(transaction_, ours.id), ours, !ours.folder);
      if (ours.folder) tree_.forget_name(origin);
    }
    const bool is_whole_copy = !theirs.is_old() || (theirs.is_edited && theirs.will_be_replaced());
    ours.extra().lies_at = here(is_whole_copy ? theirs.staging.place : theirs.whereabouts());
    if (!is_whole_copy && theirs.is_edited) overlay_patch(theirs, ours);
  }

  [[nodiscard]] StagedPlace here(const StagedPlace& place) const {
    return {&tree_.get(place.directory->id), place.name};
  }

  // The patch is opened only if it is read, since most nodes never look at most files.
  void overlay_patch(const Node& theirs, Node& ours) {
    const auto open = [&model = model_, place = here(theirs.staging.place)] {
      TreeLock lock = model.tree.lock();
      const SharedDirectory parent = model.locator.directory(lock, place.directory->id);
      lock.unlock();
      Descriptor copy(::fcntl(parent->open_own_file(place.name, O_RDONLY).fd(), F_DUPFD_CLOEXEC, 0));
      if (!copy) throw IoError(errno, "open", place.name);
      return copy;
    };
    const std::vector<Range> patch = borrow(SourceFile{open, std::max<uint64_t>(theirs.attributes.size, 1)});
    ours.content = std::make_unique<Content>();
    for (const Range& range : theirs.content->all())
      ours.content->assign(range.where == Where::original ? range : patch.front().clipped_to(range));
  }

  const ChangeTree& base_;
  const std::string_view transaction_;
  Model& model_;
  ChangeTree& tree_;
  const uint64_t device_ = tree_.root().attributes.device;
};

}  // namespace

std::string encode_handoff(const ChangeTree& tree, std::string_view transaction) {
  const std::vector<bool> is_relevant = find_relevant(tree);
  return encode_snapshot(
      tree, {transaction}, [](const Range&) { return std::vector<Block::Address>{}; },
      [&](const Node& node) { return is_relevant[node.id]; });
}

Handoff::Handoff(std::string_view bytes, std::string_view transaction, Scratch& scratch) {
  decode_snapshot(bytes, transaction, tree, scratch);
}

void start_from(const ChangeTree& base, std::string_view transaction, Model& model) {
  const TreeLock lock = model.tree.lock();
  Inheritance(base, transaction, model).run();
}

void copy_traits(const Folder& from, Folder& to) {
  to.is_probed = from.is_probed;
  to.is_writable = from.is_writable;
  to.has_default_acl = from.has_default_acl;
  to.inherited_permissions = from.inherited_permissions;
  to.is_umask_probed = from.inherited_permissions.has_value();
  to.sets_group = from.sets_group;
  to.sets_acl = from.sets_acl;
}

}  // namespace canny
