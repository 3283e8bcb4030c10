// This file has OpenFile, and the functions of Workspace that open or resize a file.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "txn/base/id_map.hpp"
#include "txn/base/process.hpp"
#include "txn/format/plan.hpp"
#include "txn/tree/attributes.hpp"
#include "txn/tree/direct.hpp"
#include "txn/tree/external_block.hpp"
#include "txn/tree/file_reads.hpp"
#include "txn/tree/revalidation.hpp"

namespace canny {
namespace {

// Staging a file's new bytes beside the file changes the directory's mtime, so the commit must set that mtime
// again.
void keep_directory_times(ChangeTree& tree, const Inode& file) REQUIRES(tree_mutex) {
  for (const Dentry* name = file.names; name != nullptr; name = name->next) {
    Inode& directory = *name->directory;
    if (directory.dir->has_set_time && !directory.change.dirty.modified) {
      directory.change.dirty.modified = true;
      tree.update_totals(directory);
    }
  }
}

// Marks the file as changed, and returns its content for the caller to change.
FileContent& begin_edit(ChangeTree& tree, Inode& inode) REQUIRES(tree_mutex) {
  FileContent& content = inode.file_content();
  if (inode.is_old() && !inode.change.is_edited) {
    inode.change.is_edited = true;
    if (!inode.change.dirty.modified) inode.attributes.modified = ChangeTree::now();
    keep_directory_times(tree, inode);
  }
  if (tree.options().writer == WriterKind::job) inode.change.dirty.modified = true;
  inode.attributes.changed = ChangeTree::now();
  inode.staging.is_stale = true;
  return content;
}

// Fetches from the target what the commit of a change to an old file depends on, so that no write has to wait
// for it.
void prepare_for_edit(TreeContext& context, TreeLock& lock, Inode& inode) REQUIRES(tree_mutex) {
  if (!inode.is_file())
    throw IoError(inode.is_directory() ? EISDIR : EINVAL, "write", ChangeTree::path_of(inode));
  if (!inode.is_old() || inode.change.is_edited) return;
  context.loader.probe(lock, *inode.original.dentry->directory);
  if (inode.names != nullptr) context.loader.probe(lock, *inode.names->directory);
  const auto may_write = [](const Directory& parent, const std::string& name) {
    return parent.at(name).allows(W_OK);
  };
  // may_be_replaced() must know whether the ACL names a user that has no id here.
  if (!NamespaceIds::of_this_process().is_complete()) context.loader.xattrs(lock, inode);
  // The target still has the old mode of a file that the job has changed, so its answer would be wrong.
  if (inode.original.attributes->uid == ::geteuid() && inode.change.dirty.permissions) return;
  if (!is_own(*inode.original.attributes) && !context.opener.at_original(lock, inode, may_write)) {
    throw IoError(EACCES, "write", ChangeTree::path_of(inode));
  }
}

// The kernel writes whole pages, so an append begins with a copy of the old file's last bytes. This returns
// the number of such bytes. If they differ from the old ones, the write is no append.
size_t repeated_tail(TreeContext& context, TreeLock& lock, Inode& inode, uint64_t offset,
                     std::string_view bytes) REQUIRES(tree_mutex) {
  if (!inode.is_old() || inode.change.was_overwritten || offset >= inode.original.attributes->size) return 0;
  const std::string_view tail = bytes.substr(0, inode.original.attributes->size - offset);
  const std::string& known = inode.rare_fields().tail;
  if (offset + known.size() == inode.original.attributes->size && known.starts_with(tail)) return tail.size();
  std::string original(tail.size(), '\0');
  try {
    read_inode(context, lock, inode, offset, original);
    if (original == tail) return tail.size();
  } catch (const IoError& error) {
    if (error.code() != EACCES) throw;
  }
  inode.change.was_overwritten = true;
  return 0;
}

}  // namespace

OpenFile Workspace::open(InodeId id, Access access) {
  ChangeTree::Operation operation(context_.tree);
  Inode& inode = context_.tree.get(id);
  const auto require_reachable = [&]() REQUIRES(tree_mutex) {
    const bool was_forgotten = inode.is_old() && !inode.original.dentry->is_original;
    const bool was_dropped = inode.attributes.links == 0 && inode.references.pins == 0;
    if (inode.references.opens == 0 && inode.names == nullptr && (was_dropped || was_forgotten)) {
      throw IoError(ESTALE, "open", ChangeTree::path_of(inode));
    }
  };
  if (inode.change.is_direct)
    return {context_, id, access, direct::open(context_, operation.lock, inode, access)};
  require_reachable();
  if (access == Access::read) {
    revalidate_file(context_, operation.lock, inode, access);
  } else {
    prepare_for_edit(context_, operation.lock, inode);
  }
  require_reachable();
  if (inode.id != id) throw IoError(ESTALE, "open", ChangeTree::path_of(inode));
  if (access == Access::write) inode.change.was_overwritten = true;
  return {context_, id, access, nullptr};
}

OpenFile Workspace::open_again(InodeId id) {
  const ChangeTree::Operation operation(context_.tree);
  const Inode& inode = context_.tree.get(id);
  if (inode.references.opens == 0) throw IoError(EBADF, "open", ChangeTree::path_of(inode));
  return {context_, id, Access::read, nullptr};
}

void Workspace::revalidate(InodeId id, Access access) {
  ChangeTree::Operation operation(context_.tree);
  Inode& inode = context_.tree.get(id);
  if (!inode.change.is_direct) revalidate_file(context_, operation.lock, inode, access);
}

InodeInfo Workspace::resize(InodeId id, uint64_t size) {
  ChangeTree::Operation operation(context_.tree);
  Inode& inode = context_.tree.get(id);
  const InodePin pinned(context_.tree, inode);
  if (size > INT64_MAX) throw IoError(EFBIG, "resize", ChangeTree::path_of(inode));
  if (inode.change.is_direct) {
    direct::resize(context_, operation.lock, inode, size);
    return info_of(inode);
  }
  prepare_for_edit(context_, operation.lock, inode);
  begin_edit(context_.tree, inode).truncate(size);
  inode.change.was_overwritten = true;
  if (inode.attributes.size != size) inode.attributes.modified = ChangeTree::now();
  inode.attributes.size = size;
  context_.tree.mark_changed(inode);
  return info_of(inode);
}

void Workspace::grow(InodeId id, uint64_t size) {
  ChangeTree::Operation operation(context_.tree);
  Inode& inode = context_.tree.get(id);
  if (inode.change.is_direct) direct::refresh(context_, operation.lock, inode);
  if (size <= inode.attributes.size) return;
  if (inode.change.is_direct) {
    direct::resize(context_, operation.lock, inode, size);
    return;
  }
  begin_edit(context_.tree, inode);
  inode.change.was_overwritten = true;
  inode.attributes.size = size;
  context_.tree.mark_changed(inode);
}

OpenFile::OpenFile(TreeContext& context, InodeId id, Access access, std::shared_ptr<const File> direct)
    : context_(&context), id_(id), access_(access), direct_(std::move(direct)) {
  if (direct_) return;
  Inode& inode = context.tree.get(id);
  if (inode.references.opens++ == 0) context.tree.open_files.insert(id);
  if (access != Access::read) ++inode.references.writers;
  if (access == Access::write) ++inode.references.overwriters;
}

OpenFile::OpenFile(OpenFile&& other) noexcept
    : context_(std::exchange(other.context_, nullptr)),
      id_(other.id_),
      access_(other.access_),
      direct_(std::move(other.direct_)) {}

OpenFile::~OpenFile() {
  if (context_ == nullptr || direct_) return;
  // These two are declared first, so that they are closed after the lock is released.
  std::shared_ptr<const File> original;
  std::shared_ptr<const File> staged;
  ChangeTree& tree = context_->tree;
  const ChangeTree::Operation operation(tree);
  Inode& inode = *tree.find(id_);
  if (access_ != Access::read) --inode.references.writers;
  if (access_ == Access::write) --inode.references.overwriters;
  if (--inode.references.opens == 0) {
    tree.open_files.erase(id_);
    if (inode.rare) original = std::move(inode.rare->open_original);
    if (inode.rare) staged = std::move(inode.rare->open_staged);
  }
  if (access_ != Access::read || inode.names == nullptr) tree.mark_changed(inode);
}

size_t OpenFile::read(uint64_t offset, std::span<char> buffer) const {
  if (direct_) {
    before_blocking();
    return direct_->read(offset, buffer);
  }
  ChangeTree::Operation operation(context_->tree);
  return read_inode(*context_, operation.lock, context_->tree.get(id_), offset, buffer);
}

std::optional<uint64_t> OpenFile::seek(uint64_t offset, int whence) const {
  if (direct_) {
    const uint64_t size = direct_->metadata().stat().size;
    return offset >= size ? std::nullopt : std::optional(whence == SEEK_DATA ? offset : size);
  }
  ChangeTree::Operation operation(context_->tree);
  return seek_in_inode(*context_, operation.lock, context_->tree.get(id_), offset, whence);
}

void OpenFile::write(uint64_t offset, std::string_view bytes) const {
  if (direct_) {
    before_blocking();
    direct_->write(offset, bytes);
    return;
  }
  ChangeTree& tree = context_->tree;
  ChangeTree::Operation operation(tree);
  Inode& inode = tree.get(id_);
  if (offset > INT64_MAX - bytes.size()) throw IoError(EFBIG, "write", ChangeTree::path_of(inode));
  for (size_t done = repeated_tail(*context_, operation.lock, inode, offset, bytes); done < bytes.size();) {
    std::string_view part = bytes.substr(done);
    BlockRef block = tree.listener().store(operation.lock, part);
    begin_edit(tree, inode).assign({{offset + done, part.size()}, RangeLocation::local, std::move(block)});
    done += part.size();
    inode.attributes.size = std::max(inode.attributes.size, offset + done);
    tree.mark_changed(inode);
  }
}

void OpenFile::punch(uint64_t offset, uint64_t length) const {
  if (direct_) {
    direct_->zero_range({offset, length});
    return;
  }
  const ChangeTree::Operation operation(context_->tree);
  Inode& inode = context_->tree.get(id_);
  begin_edit(context_->tree, inode).punch({offset, length});
  inode.change.was_overwritten = true;
  context_->tree.mark_changed(inode);
}

void OpenFile::fill_from(SourceFile source) const {
  const uint64_t size = source.size;
  std::vector<FileRange> ranges = external_ranges(std::move(source), context_->target);
  const ChangeTree::Operation operation(context_->tree);
  Inode& inode = context_->tree.get(id_);
  FileContent& content = begin_edit(context_->tree, inode);
  content.truncate(0);
  for (FileRange& range : ranges) content.assign(std::move(range));
  inode.attributes.size = size;
  inode.change.was_overwritten = true;
  context_->tree.mark_changed(inode);
}

void OpenFile::assign(Extent extent, std::shared_ptr<const Block> block) const {
  const ChangeTree::Operation operation(context_->tree);
  Inode& inode = context_->tree.get(id_);
  begin_edit(context_->tree, inode).assign({extent, RangeLocation::local, std::move(block), extent.offset});
  inode.attributes.size = std::max(inode.attributes.size, extent.end());
  context_->tree.mark_changed(inode);
}

void OpenFile::note_read() const {
  const TreeLock lock(context_->tree);
  const Inode& inode = context_->tree.get(id_);
  if (inode.rare && !inode.change.is_edited) inode.rare->first_seen.reset();
}

void OpenFile::note_close_at(Timestamp time) const {
  ChangeTree& tree = context_->tree;
  const TreeLock lock(tree);
  tree.close_count = std::max(tree.close_count + 1, close_order_at(time));
  tree.get(id_).change.close_order = tree.close_count;
}

void OpenFile::note_close() const {
  const TreeLock lock(context_->tree);
  context_->tree.get(id_).change.close_order = context_->tree.next_close_order();
}

}  // namespace canny
