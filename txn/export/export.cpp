#include "txn/export/export.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "txn/api/tuning.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/exec/retry.hpp"
#include "txn/export/export_writer.hpp"
#include "txn/publish/logged_directories.hpp"
#include "txn/publish/manifest_reader.hpp"
#include "txn/publish/plan_progress.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/publish/stored_branches.hpp"
#include "txn/scratch/scratch.hpp"
#include "txn/scratch/segment.hpp"
#include "txn/snapshot/save_output.hpp"
#include "txn/stored_internal.hpp"
#include "txn/tree/file_reads.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {
namespace {

enum class TargetPresence { exists, deleted };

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

// Copies the file's data, and skips its holes.
void copy_from_snapshot(TreeContext& context, Inode& inode, const OpenFile& to) {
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
      to.write(at, buffer);
    }
  }
  --inode.references.opens;
  if (inode.references.opens == 0 && inode.rare) {
    inode.rare->open_staged = nullptr;
    inode.rare->open_original = nullptr;
  }
}

ExportItem item_from_snapshot(TreeContext& context, TreeLock& lock, const Dentry& name) REQUIRES(tree_mutex) {
  Inode& inode = *name.inode;
  ExportItem item{.path = ChangeTree::path_of(*name.directory, name.text), .attributes = inode.attributes};
  if (inode.attributes.is_symlink()) item.link_text = context.loader.link_text(lock, inode);
  item.copy = [&context, &inode](const OpenFile& to) { copy_from_snapshot(context, inode, to); };
  return item;
}

// Exports a stalled transaction from its snapshot. Each byte comes from the saved output or from the target.
void export_snapshot(OpenTarget& target, TargetPresence presence, std::string_view id, const Path& saved_in,
                     const Path& directory, ExportWriter& writer) {
  const TransactionOptions options;
  Scratch saved(saved_in, std::nullopt, Scratch::Start::resume);
  TreeContext context(target, {.mode = S_IFDIR}, options);
  std::vector<Inode*> outputs;
  {
    const TreeLock lock(context.tree);
    load_saved_output(saved, id, context.tree);
    context.tree.for_each([&](Inode& inode) REQUIRES(tree_mutex) {
      if (inode.committed_name() != nullptr && (!inode.is_old() || inode.change.is_edited))
        outputs.push_back(&inode);
    });
  }
  std::vector<ExportItem> items;
  target.pool().for_each(outputs.size(), [&](size_t i) {
    TreeLock lock(context.tree);
    const bool is_complete = !outputs[i]->is_file() || drop_lost_bytes(context, lock, *outputs[i], presence);
    for (const Dentry* name = outputs[i]->names; name != nullptr; name = name->next) {
      if (name->is_temp) continue;
      ExportItem item = item_from_snapshot(context, lock, *name);
      item.is_complete = is_complete;
      items.push_back(std::move(item));
    }
  });
  writer.write(target.pool(), directory, items.size(), [&](size_t i) { return std::optional(items[i]); });
}

void copy_extents(const File& from, const std::vector<Extent>& extents, const OpenFile& to) {
  std::string buffer;
  for (const Extent extent : extents) {
    for (uint64_t at = extent.offset; at < extent.end(); at += tuning::export_buffer_size) {
      buffer.resize(std::min(tuning::export_buffer_size, extent.end() - at));
      buffer.resize(from.read(at, buffer));
      to.write(at, buffer);
    }
  }
}

// An empty file or directory stands for an output whose staged copy is lost. The export then shows what is
// missing.
ExportItem placeholder_item(const std::string& path, const OutputRecord& output) {
  if (S_ISDIR(output.mode))
    return {.path = path, .attributes = {.mode = output.mode, .modified = Timestamp::now()}};
  return {.path = path,
          .attributes = {.mode = S_IFREG | S_IRUSR | S_IWUSR, .modified = Timestamp::now()},
          .is_complete = false,
          .copy = [](const OpenFile&) {}};
}

// Finds the outputs that a manifest lists in their staged copies on the target. Any thread may call item().
class StagedOutputs {
 public:
  StagedOutputs(OpenTarget& target, const ManifestContents& contents, ManifestState state)
      : contents_(contents), directories_(target, contents), is_log_final_(state == ManifestState::ready) {
    if (!contents.changes || state != ManifestState::ready) return;
    progress_.emplace(target, *contents.changes);
    for (const PlanEntry& entry : contents.changes->entries) {
      if (entry.patch() != nullptr) patched_[entry.patch()->data.name] = &entry;
    }
  }

  // Returns nothing if the output has no staged copy. If the copy is missing before the state `ready`, the
  // job may have moved or removed it since it was logged, so this returns nothing too.
  std::optional<ExportItem> item(const std::string& path, const OutputRecord& named) {
    const auto same = contents_.outputs.find(named.hard_link_of);
    const OutputRecord& output = same != contents_.outputs.end() ? same->second : named;
    const DirectoryRef parent = output.staged_in != no_inode ? directories_.find(output.staged_in) : nullptr;
    const std::string& name = staged_name_of(output);
    const std::optional<Attributes> found = parent ? parent->at(name).find(Freshness::fresh) : std::nullopt;
    if (!found && is_log_final_ && output.staged_in != no_inode) return placeholder_item(path, output);
    if (!found) return std::nullopt;

    ExportItem item{.path = path, .attributes = *found};
    if (found->type() == (output.mode & S_IFMT)) item.attributes.mode = output.mode;
    if (found->is_symlink()) item.link_text = parent->read_link(name).value_or("");
    if (!found->is_file()) return item;
    const PlanEntry* patched = output.is_patch && patched_.contains(name) ? patched_.at(name) : nullptr;
    const bool has_base = patched != nullptr && has_base_of(*patched);
    item.is_complete = output.complete && found->size == output.size && (!output.is_patch || has_base);
    item.copy = [this, parent, &name, patched = has_base ? patched : nullptr,
                 size = found->size](const OpenFile& to) {
      const File staged = parent->open_own_file(name, O_RDONLY);
      if (patched == nullptr) {
        copy_extents(staged, staged.data_extents({0, size}), to);
        return;
      }
      // The staged copy holds only the changed ranges, so they are written over a copy of the old file.
      const Patch& patch = *patched->patch();
      const File original = progress_->open(patched->from.directory)->open_file(patched->from.name, O_RDONLY);
      copy_extents(original, original.data_extents({0, std::min(patch.old_size, patch.size)}), to);
      for (const Extent extent : patch.erased) to.punch(extent.offset, extent.length);
      copy_extents(staged, patch.written, to);
    };
    return item;
  }

 private:
  // Returns false if somebody else has removed, replaced or rewritten the old file that a patch applies to.
  bool has_base_of(const PlanEntry& patched) {
    std::optional<Attributes> now;
    ignore_missing(
        [&] { now = progress_->open(patched.from.directory)->at(patched.from.name).find(Freshness::fresh); });
    const std::optional<Attributes>& seen = patched.details->expected;
    if (!now || !now->is_file()) return false;
    if (!seen) return true;
    const bool has_grown = patched.patch()->is_append && now->size > seen->size;
    const bool is_same =
        now->size == seen->size && now->modified == contents_.undo_history.expected_times(*seen).modified;
    return now->inode_number == seen->inode_number && (has_grown || is_same);
  }

  const ManifestContents& contents_;
  LoggedDirectories directories_;
  const bool is_log_final_;
  std::optional<PlanProgress> progress_;
  std::map<std::string, const PlanEntry*> patched_;  // The key is the name of the patch's staged copy.
};

void export_without_manifest(const SavedBranch& branch, std::string_view id, ExportWriter& writer) {
  std::optional<OpenTarget> target;
  const bool exists = ignore_missing([&] { target.emplace(branch.target); });
  // If the target is gone, another directory takes its place, because the export still needs the worker pool.
  if (!exists) target.emplace(branch.target, Directory::open(Storage::real(), branch.saved_in));
  export_snapshot(*target, exists ? TargetPresence::exists : TargetPresence::deleted, id, branch.saved_in,
                  branch.directory, writer);
}

void require_not_publishing(ManifestState state, std::string_view id) {
  if (!is_half_published(state) && state != ManifestState::done) return;
  throw Error(
      ErrorKind::busy,
      "transaction " + std::string(id) + " is being published, so its output is no longer in one place",
      "canny recover finishes that, if it has died");
}

void export_branch(OpenTarget& target, std::string_view id, const std::optional<Path>& saved_in,
                   const Path& directory, ExportWriter& writer) {
  const ManifestReading reading = read_usable_manifest(target, id, WithOutputs::yes);
  const ManifestContents& contents = reading.contents;
  const ManifestState state = reading.manifest->state();
  require_not_publishing(state, id);
  const std::optional<Path> saved =
      contents.header ? find_saved_output(*contents.header, saved_in) : std::nullopt;
  if (saved && state != ManifestState::ready) {
    export_snapshot(target, TargetPresence::exists, id, *saved, directory, writer);
    return;
  }
  const auto outputs = outputs_by_path(contents);
  StagedOutputs staged(target, contents, state);
  writer.write(target.pool(), directory, outputs.size(),
               [&](size_t i) { return staged.item(outputs[i].first, *outputs[i].second); });
}

}  // namespace

Path export_directory_of(const Path& target) { return target.relative_path(); }

ExportReport export_saved_output(const std::vector<SavedBranch>& branches, std::string_view id,
                                 const ExportDestination& destination) {
  ExportWriter writer(destination);
  for (const SavedBranch& branch : branches)
    export_without_manifest(branch, interval_saved_in(branch.saved_in, id).value_or(std::string(id)), writer);
  return writer.finish();
}

ExportReport export_outputs(const TargetOptions& options, std::string_view transaction_id,
                            const std::optional<Path>& saved_in, const ExportDestination& destination) {
  OpenTarget target(options);
  const std::string id = find_intervals(target, transaction_id).current;
  const StoredBranches transaction(target, read_usable_manifest(target, id, WithOutputs::no));
  require_not_publishing(transaction.state(), id);
  const bool has_one_target = transaction.size() == 1 && transaction.missing().empty();
  ExportWriter writer(destination);
  for (const StoredBranch& branch : transaction.found()) {
    export_branch(*branch.target, id, saved_in,
                  has_one_target ? Path() : export_directory_of(branch.target->options().path), writer);
  }
  std::vector<Problem> left_out;
  for (const MissingBranch& branch : transaction.missing()) {
    if (const std::optional<Path> saved = transaction.saved_output_of(branch, saved_in)) {
      TargetOptions other = options;
      other.path = branch.path;
      export_without_manifest({other, *saved, export_directory_of(branch.path)}, id, writer);
    } else {
      left_out.push_back({branch.path.native(), branch.reason});
    }
  }
  ExportReport report = writer.finish();
  report.left_out = std::move(left_out);
  return report;
}

}  // namespace canny
