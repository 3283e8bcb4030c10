// Opening files, and changing their bytes.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "txn/base/process.hpp"
#include "txn/tree/attributes.hpp"
#include "txn/tree/borrowed_block.hpp"
#include "txn/tree/direct.hpp"
#include "txn/tree/file_reads.hpp"
#include "txn/tree/revalidation.hpp"

namespace canny {
namespace {

// Staging a file's new bytes beside it moves its directory's time, so the commit must set that again.
void keep_directory_times(ChangeTree& tree, const Node& file) {
  for (const Name* name = file.names; name != nullptr; name = name->next) {
    Node& directory = *name->directory;
    if (directory.folder->has_set_time && !std::exchange(directory.wanted.modified, true))
      tree.recount(directory);
  }
}

// The contents, marked as changing.
Content& edit(ChangeTree& tree, Node& node) {
  Content& content = node.ranges();
  if (node.is_old() && !std::exchange(node.is_edited, true)) {
    if (!node.wanted.modified) node.attributes.modified = ChangeTree::now();
    keep_directory_times(tree, node);
  }
  node.wanted.modified = node.wanted.modified || tree.options().writer == Writer::job;
  node.attributes.changed = ChangeTree::now();
  node.staging.is_stale = true;
  return content;
}

// Fetches what the commit of a change to an old file depends on, so that writes need not wait for it.
void prepare_for_edit(Model& model, TreeLock& lock, Node& node) {
  if (!node.is_file())
    throw IoError(node.is_directory() ? EISDIR : EINVAL, "write", ChangeTree::path_of(node));
  if (!node.is_old() || node.is_edited) return;
  model.originals.probe(lock, *node.origin->directory);
  if (node.names != nullptr) model.originals.probe(lock, *node.names->directory);
  const auto may_write = [](const Directory& parent, const std::string& name) {
    return parent.at(name).allows(W_OK);
  };
  if (node.seen->uid != ::geteuid() && !model.locator.at_origin(lock, node, may_write)) {
    throw IoError(EACCES, "write", ChangeTree::path_of(node));
  }
}

// The kernel writes whole pages, so an append begins with the old file's last bytes. Returns their number.
size_t repeated_tail(Model& model, TreeLock& lock, Node& node, uint64_t offset, std::string_view bytes) {
  if (!node.is_old() || node.was_overwritten || offset >= node.seen->size) return 0;
  const std::string_view tail = bytes.substr(0, node.seen->size - offset);
  const std::string& known = node.extra().tail;
  if (offset + known.size() == node.seen->size && known.starts_with(tail)) return tail.size();
  std::string original(tail.size(), '\0');
  try {
    read_node(model, lock, node, offset, original);
    if (original == tail) return tail.size();
  } catch (const IoError& error) {
    if (error.code() != EACCES) throw;
  }
  node.was_overwritten = true;
  return 0;
}

}  // namespace

OpenFile Workspace::open(NodeId id, Access access) {
  ChangeTree::Call call(model_.tree);
  Node& node = model_.tree.get(id);
  const auto require_reachable = [&] {
    const bool was_forgotten = node.is_old() && !node.origin->on_disk;
    const bool was_dropped = node.attributes.links == 0 && node.pins == 0;
    if (node.opens == 0 && node.names == nullptr && (was_dropped || was_forgotten)) {
      throw IoError(ESTALE, "open", ChangeTree::path_of(node));
    }
  };
  if (node.is_direct) return {model_, id, access, direct::open(model_, call.lock, node, access)};
  require_reachable();
  if (access == Access::read) {
    revalidate_file(model_, call.lock, node, access);
  } else {
    prepare_for_edit(model_, call.lock, node);
  }
  require_reachable();
  if (node.id != id) throw IoError(ESTALE, "open", ChangeTree::path_of(node));
  if (access == Access::write) node.was_overwritten = true;
  return {model_, id, access, nullptr};
}

void Workspace::revalidate(NodeId id, Access access) {
  ChangeTree::Call call(model_.tree);
  Node& node = model_.tree.get(id);
  if (!node.is_direct) revalidate_file(model_, call.lock, node, access);
}

NodeInfo Workspace::resize(NodeId id, uint64_t size) {
  ChangeTree::Call call(model_.tree);
  Node& node = model_.tree.get(id);
  const Pinned pinned(model_.tree, node);
  if (size > INT64_MAX) throw IoError(EFBIG, "resize", ChangeTree::path_of(node));
  if (node.is_direct) {
    direct::resize(model_, call.lock, node, size);
    return info_of(node);
  }
  prepare_for_edit(model_, call.lock, node);
  edit(model_.tree, node).truncate(size);
  node.was_overwritten = true;
  if (std::exchange(node.attributes.size, size) != size) node.attributes.modified = ChangeTree::now();
  model_.tree.changed(node);
  return info_of(node);
}

void Workspace::grow(NodeId id, uint64_t size) {
  ChangeTree::Call call(model_.tree);
  Node& node = model_.tree.get(id);
  if (node.is_direct) direct::refresh(model_, call.lock, node);
  if (size <= node.attributes.size) return;
  if (node.is_direct) return direct::resize(model_, call.lock, node, size);
  edit(model_.tree, node);
  node.was_overwritten = true;
  node.attributes.size = size;
  model_.tree.changed(node);
}

OpenFile::OpenFile(Model& model, NodeId id, Access access, std::shared_ptr<const File> direct)
    : model_(&model), id_(id), access_(access), direct_(std::move(direct)) {
  if (direct_) return;
  Node& node = model.tree.get(id);
  if (node.opens++ == 0) model.tree.open_files.insert(id);
  if (access != Access::read) ++node.writers;
  if (access == Access::write) ++node.overwriters;
}

OpenFile::OpenFile(OpenFile&& other) noexcept
    : model_(std::exchange(other.model_, nullptr)),
      id_(other.id_),
      access_(other.access_),
      direct_(std::move(other.direct_)) {}

OpenFile::~OpenFile() {
  if (model_ == nullptr || direct_) return;
  std::shared_ptr<const File> original;  // These close after the lock is released.
  std::shared_ptr<const File> staged;
  ChangeTree& tree = model_->tree;
  const ChangeTree::Call call(tree);
  Node& node = *tree.find(id_);
  if (access_ != Access::read) --node.writers;
  if (access_ == Access::write) --node.overwriters;
  if (--node.opens == 0) {
    tree.open_files.erase(id_);
    if (node.extras) original = std::move(node.extras->original);
    if (node.extras) staged = std::move(node.extras->staged);
  }
  if (access_ != Access::read || node.names == nullptr) tree.changed(node);
}

size_t OpenFile::read(uint64_t offset, std::span<char> buffer) const {
  if (direct_) {
    about_to_wait();
    return direct_->read(offset, buffer);
  }
  ChangeTree::Call call(model_->tree);
  return read_node(*model_, call.lock, model_->tree.get(id_), offset, buffer);
}

std::optional<uint64_t> OpenFile::seek(uint64_t offset, int whence) const {
  if (direct_) {
    const uint64_t size = direct_->inode().stat().size;
    return offset >= size ? std::nullopt : std::optional(whence == SEEK_DATA ? offset : size);
  }
  ChangeTree::Call call(model_->tree);
  return seek_in_node(*model_, call.lock, model_->tree.get(id_), offset, whence);
}

void OpenFile::write(uint64_t offset, std::string_view bytes) const {
  if (direct_) {
    about_to_wait();
    return direct_->write(offset, bytes);
  }
  ChangeTree& tree = model_->tree;
  ChangeTree::Call call(tree);
  Node& node = tree.get(id_);
  if (offset > INT64_MAX - bytes.size()) throw IoError(EFBIG, "write", ChangeTree::path_of(node));
  for (size_t done = repeated_tail(*model_, call.lock, node, offset, bytes); done < bytes.size();) {
    std::string_view part = bytes.substr(done);
    BlockRef block = tree.courier().store(call.lock, part);
    edit(tree, node).assign({{offset + done, part.size()}, Where::local, std::move(block)});
    done += part.size();
    node.attributes.size = std::max(node.attributes.size, offset + done);
    tree.changed(node);
  }
}

void OpenFile::punch(uint64_t offset, uint64_t length) const {
  if (direct_) return direct_->erase({offset, length});
  const ChangeTree::Call call(model_->tree);
  Node& node = model_->tree.get(id_);
  edit(model_->tree, node).punch({offset, length});
  node.was_overwritten = true;
  model_->tree.changed(node);
}

void OpenFile::fill_from(SourceFile source) const {
  const uint64_t size = source.size;
  std::vector<Range> ranges = borrow(std::move(source));
  const ChangeTree::Call call(model_->tree);
  Node& node = model_->tree.get(id_);
  Content& content = edit(model_->tree, node);
  content.truncate(0);
  for (Range& range : ranges) content.assign(std::move(range));
  node.attributes.size = size;
  node.was_overwritten = true;
  model_->tree.changed(node);
}

void OpenFile::note_read() const {
  const TreeLock lock = model_->tree.lock();
  const Node& node = model_->tree.get(id_);
  if (node.extras && !node.is_edited) node.extras->first_seen.reset();
}

void OpenFile::note_close() const {
  const TreeLock lock = model_->tree.lock();
  model_->tree.get(id_).closed_as = ++model_->tree.closes;
}

}  // namespace canny
