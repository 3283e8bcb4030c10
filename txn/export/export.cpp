// Copies out what a transaction has. It only reads there, and writes through another transaction.
#include <fcntl.h>

#include <algorithm>

#include "txn/exec/retry.hpp"
#include "txn/export/export_writer.hpp"
#include "txn/publish/logged_directories.hpp"
#include "txn/publish/manifest_reader.hpp"
#include "txn/publish/plan_progress.hpp"
#include "txn/scratch/segment.hpp"
#include "txn/snapshot/save_output.hpp"
#include "txn/tree/file_reads.hpp"

namespace canny {
namespace {

enum class TargetIs { there, gone };

bool is_readable(const FileRange& range) {
  std::string buffer;
  try {
    for (uint64_t done = 0; done < range.length; done += buffer.size()) {
      buffer.resize(std::min(1 * mib, range.length - done));
      range.block->read(range.block_offset + done, buffer);
    }
    return true;
  } catch (const ScratchDamage&) {
    return false;
  }
}

// Makes holes of the bytes that can no longer be had. Returns true if there were none.
bool drop_lost_bytes(TreeContext& context, TreeLock& lock, Inode& inode, TargetIs target_is) {
  std::map<RangeLocation, bool> is_there;
  bool is_whole = true;
  for (FileRange range : inode.file_content().all()) {
    if (range.where == RangeLocation::erased || (range.block && (TreeUnlock(lock), is_readable(range))))
      continue;
    if (range.where == RangeLocation::both) inode.content->assign(range = {range, RangeLocation::staged});
    if (range.where != RangeLocation::local && !is_there.contains(range.where)) {
      is_there[range.where] = target_is == TargetIs::there &&
                              ignore_missing([&] { backing_file(context, lock, inode, range.where); });
    }
    if (range.where != RangeLocation::local && is_there.at(range.where)) continue;
    inode.content->assign({range, RangeLocation::erased});
    is_whole = false;
  }
  return is_whole;
}

ExportItem item_from_kept(TreeContext& context, TreeLock& lock, const Dentry& name) {
  Inode& inode = *name.inode;
  ExportItem item{.path = ChangeTree::path_of(*name.directory, name.text), .attributes = inode.attributes};
  if (inode.attributes.is_symlink()) item.link_text = context.loader.link_text(lock, inode);
  item.copy = [&context, &inode](const OpenFile& to) {
    TreeLock held = context.tree.lock();
    ++inode.references.opens;
    std::string buffer;
    for (uint64_t at = 0; const auto data = seek_in_inode(context, held, inode, at, SEEK_DATA);) {
      const uint64_t end = seek_in_inode(context, held, inode, *data, SEEK_HOLE).value_or(*data);
      for (at = *data; at < end; at += buffer.size()) {
        buffer.resize(std::min(1 * mib, end - at));
        read_inode(context, held, inode, at, buffer);
        const TreeUnlock unlocked(held);
        to.write(at, buffer);
      }
    }
    if (--inode.references.opens == 0 && inode.rare)
      inode.rare->open_original = inode.rare->open_staged = nullptr;
  };
  return item;
}

ExportReport export_kept(OpenTarget& target, TargetIs target_is, std::string_view id, const Path& saved_in,
                         ExportWriter& writer) {
  const TransactionOptions options;
  Scratch kept(saved_in, std::nullopt, Scratch::Start::resume);
  TreeContext context(target, {.mode = S_IFDIR}, options);
  std::vector<Inode*> outputs;
  {
    const TreeLock lock = context.tree.lock();
    load_saved_output(kept, id, context.tree);
    context.tree.for_each([&](Inode& inode) {
      if (inode.committed_name() != nullptr && (!inode.is_old() || inode.change.is_edited))
        outputs.push_back(&inode);
    });
  }
  std::vector<ExportItem> items;
  target.pool().for_each(outputs.size(), [&](size_t i) {
    TreeLock lock = context.tree.lock();
    const bool is_whole = !outputs[i]->is_file() || drop_lost_bytes(context, lock, *outputs[i], target_is);
    for (const Dentry* name = outputs[i]->names; name != nullptr; name = name->next) {
      if (!name->is_temp) items.emplace_back(item_from_kept(context, lock, *name)).is_complete = is_whole;
    }
  });
  return writer.write(target.pool(), items.size(), [&](size_t i) { return std::optional(items[i]); });
}

void copy_extents(const File& from, const std::vector<Extent>& extents, const OpenFile& to) {
  std::string buffer;
  for (const Extent extent : extents) {
    for (uint64_t at = extent.offset; at < extent.end(); at += 1 * mib) {
      buffer.resize(std::min(1 * mib, extent.end() - at));
      buffer.resize(from.read(at, buffer));
      to.write(at, buffer);
    }
  }
}

// An empty file stands for it, so that the export shows what is missing.
ExportItem item_for_lost(const std::string& path, const OutputRecord& output) {
  if (S_ISDIR(output.mode))
    return {.path = path, .attributes = {.mode = output.mode, .modified = Timestamp::now()}};
  return {.path = path,
          .attributes = {.mode = S_IFREG | S_IRUSR | S_IWUSR, .modified = Timestamp::now()},
          .is_complete = false,
          .copy = [](const OpenFile&) {}};
}

class StagedOutputs {
 public:
  StagedOutputs(OpenTarget& target, const ManifestContents& contents, State state)
      : contents_(contents), directories_(target, contents), is_log_final_(state == State::ready) {
    if (!contents.changes || state != State::ready) return;
    progress_.emplace(target, *contents.changes);
    for (const Entry& entry : contents.changes->entries) {
      if (entry.patch() != nullptr) patched_[entry.patch()->data.name] = &entry;
    }
  }

  // Nothing if it has no staged copy, or the job may have moved or removed that since it was logged.
  std::optional<ExportItem> item(const std::string& path, const OutputRecord& named) {
    const auto same = contents_.outputs.find(named.same_as);
    const OutputRecord& output = same != contents_.outputs.end() ? same->second : named;
    const DirectoryRef parent = output.staged_in != no_inode ? directories_.find(output.staged_in) : nullptr;
    const std::string& name = staged_name_of(output);
    const std::optional<Attributes> found = parent ? parent->at(name).find(Freshness::fresh) : std::nullopt;
    if (!found && is_log_final_ && output.staged_in != no_inode) return item_for_lost(path, output);
    if (!found) return std::nullopt;

    ExportItem item{.path = path, .attributes = *found};
    if (found->type() == (output.mode & S_IFMT)) item.attributes.mode = output.mode;
    if (found->is_symlink()) item.link_text = parent->read_link(name).value_or("");
    if (!found->is_file()) return item;
    const Entry* patched = output.is_patch && patched_.contains(name) ? patched_.at(name) : nullptr;
    item.is_complete =
        output.complete && found->size == output.size && (!output.is_patch || patched != nullptr);
    item.copy = [this, parent, &name, patched, size = found->size](const OpenFile& to) {
      const File staged = parent->open_own_file(name, O_RDONLY);
      if (patched == nullptr) return copy_extents(staged, staged.data_within({0, size}), to);
      const Patch& patch = *patched->patch();
      const File original = progress_->open(patched->from.directory)->open_file(patched->from.name, O_RDONLY);
      copy_extents(original, original.data_within({0, std::min(patch.old_size, patch.size)}), to);
      for (const Extent extent : patch.erased) to.punch(extent.offset, extent.length);
      copy_extents(staged, patch.written, to);
    };
    return item;
  }

 private:
  const ManifestContents& contents_;
  LoggedDirectories directories_;
  const bool is_log_final_;
  std::optional<PlanProgress> progress_;
  std::map<std::string, const Entry*> patched_;  // by the name of their data
};

}  // namespace

ExportReport export_saved_output(const TargetOptions& options, std::string_view id, const Path& saved_in,
                                 Workspace& destination, InodeId directory) {
  std::optional<OpenTarget> target;
  const bool is_there = ignore_missing([&] { target.emplace(options); });
  if (!is_there)
    target.emplace(options, Directory::open(Storage::real(), saved_in));  // for its workers alone
  ExportWriter writer(destination, directory);
  return export_kept(*target, is_there ? TargetIs::there : TargetIs::gone, id, saved_in, writer);
}

ExportReport export_outputs(const TargetOptions& options, std::string_view id,
                            const std::optional<Path>& saved_in, Workspace& destination, InodeId directory) {
  OpenTarget target(options);
  const ManifestReading reading = read_usable_manifest(target, id, WithOutputs::yes);
  const ManifestContents& contents = reading.contents;
  const State state = reading.manifest->state();
  if (is_half_published(state) || state == State::done) {
    throw Error(
        Failure::busy,
        "transaction " + std::string(id) + " is being published, so its output is no longer in one place",
        "canny recover finishes that, if it has died");
  }
  ExportWriter writer(destination, directory);
  if (const auto kept = contents.header ? find_saved_output(*contents.header, saved_in) : std::nullopt;
      kept && state != State::ready) {
    return export_kept(target, TargetIs::there, id, *kept, writer);
  }
  const auto outputs = outputs_by_path(contents);
  StagedOutputs staged(target, contents, state);
  return writer.write(target.pool(), outputs.size(),
                      [&](size_t i) { return staged.item(outputs[i].first, *outputs[i].second); });
}

}  // namespace canny
