// Reads a stalled transaction from its snapshot. Each byte comes from the saved output or from the target.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "txn/api/tuning.hpp"
#include "txn/exec/retry.hpp"
#include "txn/export/branch_output.hpp"
#include "txn/scratch/scratch.hpp"
#include "txn/scratch/segment.hpp"
#include "txn/snapshot/save_output.hpp"
#include "txn/tree/file_reads.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {
namespace {

// Returns true if the range is in scratch, and scratch is not damaged there. The lock is released for the
// read.
bool is_readable_in_scratch(TreeLock& lock, const FileRange& range) REQUIRES(tree_mutex) {
  if (!range.block) return false;
  const TreeUnlock unlocked(lock);
  std::string buffer;
  try {
    for (uint64_t done = 0; done < range.length; done += buffer.size()) {
      buffer.resize(std::min(tuning::export_buffer_size, range.length - done));
      range.block->read(range.block_offset + done, buffer);
    }
    return true;
  } catch (const ScratchDamage&) {
    return false;
  }
}

// Turns each range into a hole if its bytes are neither in scratch nor on the target. Returns true if the
// file has no such range.
bool drop_lost_bytes(TreeContext& context, TreeLock& lock, Inode& inode, TargetPresence presence)
    REQUIRES(tree_mutex) {
  std::map<RangeLocation, bool> exists;
  bool is_complete = true;
  for (FileRange range : inode.file_content().all()) {
    if (range.location == RangeLocation::erased || is_readable_in_scratch(lock, range)) continue;
    if (range.location == RangeLocation::both) {
      range = {range, RangeLocation::staged};
      inode.content->assign(range);
    }
    if (range.location != RangeLocation::local && !exists.contains(range.location)) {
      exists[range.location] =
          presence == TargetPresence::exists &&
          ignore_missing([&]() REQUIRES(tree_mutex) { backing_file(context, lock, inode, range.location); });
    }
    if (range.location != RangeLocation::local && exists.at(range.location)) continue;
    inode.content->assign({range, RangeLocation::erased});
    is_complete = false;
  }
  return is_complete;
}

// Reads the file's data, and skips its holes.
void read_from_snapshot(TreeContext& context, Inode& inode, const DataSink& sink) {
  TreeLock lock(context.tree);
  ++inode.references.opens;  // This keeps the files on the target open between reads.
  std::string buffer;
  uint64_t at = 0;
  while (const std::optional<uint64_t> data = seek_in_inode(context, lock, inode, at, SEEK_DATA)) {
    const uint64_t end = seek_in_inode(context, lock, inode, *data, SEEK_HOLE).value_or(*data);
    for (at = *data; at < end; at += buffer.size()) {
      buffer.resize(std::min(tuning::export_buffer_size, end - at));
      read_inode(context, lock, inode, at, buffer);
      const TreeUnlock unlocked(lock);
      sink(at, buffer);
    }
  }
  --inode.references.opens;
  if (inode.references.opens == 0 && inode.rare) {
    inode.rare->open_staged = nullptr;
    inode.rare->open_original = nullptr;
  }
}

// A directory that is removed counts as staying where it was.
std::string final_path_of(const Dentry& name) REQUIRES(tree_mutex) {
  std::string path(name.text);
  for (const Inode* at = name.directory; at->id != root_inode;) {
    const Dentry& above = at->names != nullptr ? *at->names : *at->original.dentry;
    path.insert(0, std::string(above.text) + '/');
    at = above.directory;
  }
  return path;
}

class SnapshotOutput final : public BranchOutput {
 public:
  SnapshotOutput(OpenTarget& target, TargetPresence presence, std::string_view id, const Path& saved_in)
      : presence_(presence),
        saved_(saved_in, std::nullopt, Scratch::Start::resume),
        context_(target, {.mode = S_IFDIR}, options_) {
    const TreeLock lock(context_.tree);
    load_saved_output(saved_, id, context_.tree);
    std::map<std::string, const Dentry*> changed;
    context_.tree.for_each([&](Inode& inode) REQUIRES(tree_mutex) {
      const bool is_altered = inode.change.is_edited || !inode.dirty_attributes().empty();
      for (const Dentry* name = inode.names; name != nullptr; name = name->next) {
        if (!name->is_temp && (!name->is_original || is_altered))
          changed[ChangeTree::path_of(*name->directory, name->text)] = name;
      }
      if (inode.dir) add_vacated_names(inode);
    });
    for (const auto& [path, name] : changed) add_entry(path, *name);
  }

  std::optional<ExportItem> item(size_t index) override {
    Inode& inode = *inodes_[index];
    Check& check = checks_.at(inode.id);
    std::call_once(check.once, [&] {
      TreeLock lock(context_.tree);
      check.is_complete = !inode.is_file() || drop_lost_bytes(context_, lock, inode, presence_);
    });
    TreeLock lock(context_.tree);
    ExportItem item{
        .path = entries[index].path, .attributes = inode.attributes, .is_complete = check.is_complete};
    if (inode.attributes.is_symlink()) item.link_text = context_.loader.link_text(lock, inode);
    item.read = [this, &inode](const DataSink& sink) { read_from_snapshot(context_, inode, sink); };
    return item;
  }

 private:
  // The search for lost bytes changes the inode, so it runs only once for a file that has several names.
  struct Check {
    std::once_flag once;
    bool is_complete = false;
  };

  void add_vacated_names(const Inode& directory) REQUIRES(tree_mutex) {
    for (const auto& [text, name] : directory.dir->removed)
      vacated.push_back({ChangeTree::old_path_of(name), final_path_of(name), name.inode->attributes.type()});
  }

  void add_entry(const std::string& path, const Dentry& name) REQUIRES(tree_mutex) {
    Inode& inode = *name.inode;
    PendingEntry entry{.path = path,
                       .mode = inode.attributes.mode,
                       .size = inode.is_file() ? inode.attributes.size : 0,
                       .name_existed = name.is_original || name.directory->dir->removed.contains(name.text),
                       .has_data = !inode.is_old() || inode.change.is_edited};
    if (inode.is_old() && !name.is_original) entry.source = ChangeTree::old_path_of(*inode.original.dentry);
    if (inode.is_old() && inode.change.is_edited)
      entry.patched_inode = inode.original.attributes->inode_number;
    entries.push_back(std::move(entry));
    inodes_.push_back(&inode);
    checks_.try_emplace(inode.id);
  }

  const TargetPresence presence_;
  const TransactionOptions options_{};
  Scratch saved_;
  TreeContext context_;
  std::vector<Inode*> inodes_;  // This has the inode of each entry.
  std::map<InodeId, Check> checks_;
};

}  // namespace

std::unique_ptr<BranchOutput> read_snapshot_output(OpenTarget& target, TargetPresence presence,
                                                   std::string_view id, const Path& saved_in) {
  return std::make_unique<SnapshotOutput>(target, presence, id, saved_in);
}

}  // namespace canny
