#include "txn/tree/change_tree.hpp"

#include <cerrno>

#include "txn/base/process.hpp"

namespace canny {
namespace {

// Above the inode numbers of most file systems, and within what a double holds exactly.
constexpr uint64_t first_new_inode = uint64_t{1} << 48U;

Name& insert(Names& names, Node& directory, std::string_view text, Node& node) {
  auto& [key, name] = *names.try_emplace(std::string(text)).first;
  return name = {.directory = &directory, .text = key, .node = &node};
}

void attach(Name& name) {
  Name*& link = name.node->names == nullptr ? name.node->names : name.node->names->next;
  name.next = std::exchange(link, &name);
}

Names::node_type detach(Name& name) {
  Name** link = &name.node->names;
  while (*link != &name) link = &(*link)->next;
  *link = std::exchange(name.next, nullptr);
  Names& names = name.directory->folder->names;
  return names.extract(names.find(name.text));
}

Share share_of(const Node& node) {
  Share share;
  if (node.is_direct || node.id == root_node) return share;
  const Name* name = node.lasting_name();
  if (name == nullptr) {
    share.is_removed = node.is_old() && node.origin->on_disk &&
                       ChangeTree::find_name(*node.origin->directory, node.origin->text) == nullptr;
    return share;
  }
  if (node.is_old()) {
    const bool has_new_name = !name->on_disk || (name->next != nullptr && !name->next->on_disk);
    share.entries = node.is_edited || has_new_name || !node.wanted_attributes().empty() ? 1 : 0;
  } else {
    share.entries = node.is_directory() ? 1 : node.attributes.links;
  }
  if (node.content) {
    share.bytes = node.content->data_bytes() - node.content->bytes(Where::original);
    share.backlog_bytes = node.content->bytes(Where::local);
  } else if (node.is_file() && !node.is_old()) {
    share.bytes = node.attributes.size;
  }
  return share;
}

}  // namespace

Unlocked::Unlocked(TreeLock& lock) : lock_(lock) {
  lock.unlock();
  about_to_wait();
}

ChangeTree::Call::Call(ChangeTree& tree) : lock(tree.mutex_), tree_(tree) {
  if (tree.is_frozen_) tree.wait(lock, [&] { return !tree.is_frozen_; });
  ++tree.calls_;
}

ChangeTree::Call::~Call() {
  if (!lock.owns_lock()) lock.lock();
  if (--tree_.calls_ == 0 && tree_.is_frozen_) tree_.signal();
}

ChangeTree::ChangeTree(const Attributes& root, const TransactionOptions& options)
    : options_(options), nodes_(root_node) {
  Node& node = add_node(root.mode);
  node.attributes = root;
  node.seen = std::make_unique<Attributes>(root);
  node.origin = &root_origin_;
  node.folder->is_logged = node.folder->is_announced = true;
}

void ChangeTree::wait(TreeLock& lock, const std::function<bool()>& is_over) {
  if (is_over()) return;
  about_to_wait();
  signal_.wait(lock, is_over);
}

void ChangeTree::freeze(TreeLock& lock) {
  is_frozen_ = true;
  wait(lock, [&] { return calls_ == 0; });
}

void ChangeTree::thaw() {
  is_frozen_ = false;
  signal();
}

Node& ChangeTree::get(NodeId id) const {
  Node* node = find(id);
  if (node == nullptr) throw IoError(ESTALE, "find", "an entry that was removed");
  return *node;
}

Node& ChangeTree::directory(NodeId id) const {
  Node& node = get(id);
  if (!node.is_directory()) throw IoError(ENOTDIR, "enter", path_of(node));
  return node;
}

void ChangeTree::for_each(const std::function<void(Node&)>& visit) const {
  for (NodeId id = root_node; id < nodes_.size(); ++id) {
    if (nodes_[id]) visit(*nodes_[id]);
  }
}

NodeId ChangeTree::reserve_id() {
  nodes_.emplace_back();
  return nodes_.size() - 1;
}

Node& ChangeTree::add_node(uint32_t mode, NodeId id) {
  if (id == no_node) id = reserve_id();
  if (id >= nodes_.size()) nodes_.resize(id + 1);
  Node& node = *(nodes_[id] = std::make_unique<Node>());
  node.id = id;
  node.attributes = {.inode = first_new_inode + id, .mode = mode};
  if (S_ISDIR(mode)) node.folder = std::make_unique<Folder>();
  return node;
}

void ChangeTree::renumber(Node& node) {
  const NodeId old_id = std::exchange(node.id, reserve_id());
  nodes_[node.id] = std::move(nodes_[old_id]);
  Node& stale = add_node(node.attributes.mode, old_id);
  stale.attributes = node.attributes;
  stale.seen = std::make_unique<Attributes>(*node.seen);
  stale.pins = std::exchange(node.pins, 0);
  stale.changed_as = ++changes;
  stale.staging.is_queued = std::exchange(node.staging.is_queued, false);
  forget_name(add_old_name(root(), "", stale));
}

void ChangeTree::unpin(Node& node, uint64_t count) {
  node.pins -= std::min(count, node.pins);
  if (node.pins == 0 && node.names == nullptr && node.is_file() && !is_frozen_) {
    tell_courier(node);
  } else {
    release_if_dead(node);
  }
}

void ChangeTree::release_if_dead(Node& node) {
  const Staging& staging = node.staging;
  if (node.is_old() || node.names != nullptr || node.pins > 0 || node.opens > 0) return;
  if (staging.place || staging.is_queued || staging.is_busy ||
      (node.folder && node.folder->pen_of != nullptr))
    return;
  nodes_[node.id].reset();
}

Name* ChangeTree::find_name(const Node& directory, std::string_view text) {
  const auto found = directory.folder->names.find(text);
  return found == directory.folder->names.end() ? nullptr : &found->second;
}

Name& ChangeTree::add_old_name(Node& directory, std::string_view text, Node& node, bool is_gone) {
  Name& name = insert(is_gone ? directory.folder->gone : directory.folder->names, directory, text, node);
  name.on_disk = true;
  if (!is_gone) attach(name);
  if (node.origin == nullptr) node.origin = &name;
  return name;
}

Name& ChangeTree::add_name(Node& directory, std::string_view text, Node& node) {
  Folder& folder = *directory.folder;
  const auto gone = folder.gone.find(text);
  Node* const earlier = gone == folder.gone.end() ? nullptr : gone->second.node;
  Name& name = earlier == &node ? folder.names.insert(folder.gone.extract(gone)).position->second
                                : insert(folder.names, directory, text, node);
  attach(name);
  if (earlier != nullptr) recount(*earlier);
  return name;
}

void ChangeTree::remove_name(Name& name) {
  Folder& folder = *name.directory->folder;
  const StagedPlace& place = name.node->staging.place;
  if (place.directory == name.directory && place.name == name.text) folder.occupants[place.name] = name.node;

  Names::node_type detached = detach(name);
  if (name.on_disk) {
    folder.gone.insert(std::move(detached));
  } else if (const auto gone = folder.gone.find(name.text); gone != folder.gone.end()) {
    recount(*gone->second.node);
  }
}

void ChangeTree::forget_name(Name& name) {
  name.on_disk = false;
  forgotten_.push_back(detach(name));
}

void ChangeTree::changed(Node& node) {
  node.changed_as = ++changes;
  tell_courier(node);
}

// A descriptor that was opened with O_PATH only pins a removed file, and can still be reopened through /proc.
void ChangeTree::tell_courier(Node& node) {
  const bool is_unreachable =
      node.names == nullptr && node.opens == 0 && node.pins == 0 && node.attributes.links == 0;
  if (is_unreachable && node.is_file()) {
    node.content.reset();
    node.is_edited = false;
  }
  recount(node);
  courier_->notice(node);
}

void ChangeTree::recount(Node& node) {
  const Share before = std::exchange(node.share, share_of(node));
  totals_.entries += uint64_t{node.share.entries} - before.entries;
  totals_.removed += uint64_t{node.share.is_removed} - uint64_t{before.is_removed};
  totals_.bytes += node.share.bytes - before.bytes;
  totals_.backlog_bytes += node.share.backlog_bytes - before.backlog_bytes;
}

std::string ChangeTree::path_of(const Node& directory, std::string_view text) {
  std::vector<std::string_view> parts{text};
  for (const Node* at = &directory; at->id != root_node;) {
    const Name* name = at->names != nullptr ? at->names : at->origin;
    if (name == nullptr) break;
    parts.push_back(name->text);
    at = name->directory;
  }
  std::string path(parts.back());
  for (parts.pop_back(); !parts.empty(); parts.pop_back()) path.append("/").append(parts.back());
  return path;
}

std::string ChangeTree::path_of(const Node& node) {
  if (node.id == root_node) return ".";
  const Name* name = node.names != nullptr ? node.names : node.origin;
  return name == nullptr ? "(a removed file)" : path_of(*name->directory, name->text);
}

Timestamp ChangeTree::now() {
  timespec time{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &time);
  return Timestamp::from(time);
}

}  // namespace canny
