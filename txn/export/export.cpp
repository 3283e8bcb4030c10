// Copies out what a transaction has. It only reads there, and writes through another transaction.
#include <fcntl.h>

#include <algorithm>

#include "txn/commit/layout.hpp"
#include "txn/commit/logged_directories.hpp"
#include "txn/export/export_writer.hpp"
#include "txn/export/logged_outputs.hpp"
#include "txn/scratch/segment.hpp"
#include "txn/stall/keep.hpp"
#include "txn/tree/file_reads.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

enum class TargetIs { there, gone };

bool is_readable(const Range& range) {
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
bool drop_lost_bytes(Model& model, TreeLock& lock, Node& node, TargetIs target) {
  std::map<Where, bool> is_there;
  bool is_whole = true;
  for (Range range : node.ranges().all()) {
    if (range.where == Where::erased || (range.block && (Unlocked(lock), is_readable(range)))) continue;
    if (range.where == Where::both) node.content->assign(range = {range, Where::staged});
    if (range.where != Where::local && !is_there.contains(range.where)) {
      is_there[range.where] =
          target == TargetIs::there && unless_gone([&] { file_behind(model, lock, node, range.where); });
    }
    if (range.where != Where::local && is_there.at(range.where)) continue;
    node.content->assign({range, Where::erased});
    is_whole = false;
  }
  return is_whole;
}

ExportItem item_from_kept(Model& model, TreeLock& lock, const Name& name) {
  Node& node = *name.node;
  ExportItem item{.path = ChangeTree::path_of(*name.directory, name.text), .attributes = node.attributes};
  if (node.attributes.is_symlink()) item.link_text = model.originals.link_text(lock, node);
  item.copy = [&model, &node](const OpenFile& to) {
    TreeLock held = model.tree.lock();
    ++node.opens;
    std::string buffer;
    for (uint64_t at = 0; const auto data = seek_in_node(model, held, node, at, SEEK_DATA);) {
      const uint64_t end = seek_in_node(model, held, node, *data, SEEK_HOLE).value_or(*data);
      for (at = *data; at < end; at += buffer.size()) {
        buffer.resize(std::min(1 * mib, end - at));
        read_node(model, held, node, at, buffer);
        const Unlocked unlocked(held);
        to.write(at, buffer);
      }
    }
    if (--node.opens == 0 && node.extras) node.extras->original = node.extras->staged = nullptr;
  };
  return item;
}

ExportReport export_kept(Site& site, TargetIs target, std::string_view id, const Path& kept_in,
                         ExportWriter& writer) {
  const TransactionOptions options;
  Scratch kept(kept_in, std::nullopt, Scratch::Start::resume);
  Model model(site, {.mode = S_IFDIR}, options);
  std::vector<Node*> outputs;
  {
    const TreeLock lock = model.tree.lock();
    load_kept(kept, id, model.tree);
    model.tree.for_each([&](Node& node) {
      if (node.lasting_name() != nullptr && (!node.is_old() || node.is_edited)) outputs.push_back(&node);
    });
  }
  std::vector<ExportItem> items;
  site.pool().for_each(outputs.size(), [&](size_t i) {
    TreeLock lock = model.tree.lock();
    const bool is_whole = !outputs[i]->is_file() || drop_lost_bytes(model, lock, *outputs[i], target);
    for (const Name* name = outputs[i]->names; name != nullptr; name = name->next) {
      if (!name->is_temp) items.emplace_back(item_from_kept(model, lock, *name)).is_complete = is_whole;
    }
  });
  return writer.write(site.pool(), items.size(), [&](size_t i) { return std::optional(items[i]); });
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
  StagedOutputs(Site& site, const ManifestContents& contents, State state)
      : contents_(contents), directories_(site, contents), is_log_final_(state == State::ready) {
    if (!contents.changes || state != State::ready) return;
    layout_.emplace(site, *contents.changes);
    for (const Entry& entry : contents.changes->entries) {
      if (entry.patch() != nullptr) patched_[entry.patch()->data.name] = &entry;
    }
  }

  // Nothing if it has no staged copy, or the job may have moved or removed that since it was logged.
  std::optional<ExportItem> item(const std::string& path, const OutputRecord& named) {
    const auto same = contents_.outputs.find(named.same_as);
    const OutputRecord& output = same != contents_.outputs.end() ? same->second : named;
    const SharedDirectory parent =
        output.staged_in != no_node ? directories_.find(output.staged_in) : nullptr;
    const std::string& name = staged_name_of(output);
    const std::optional<Attributes> found = parent ? parent->at(name).find(Freshness::fresh) : std::nullopt;
    if (!found && is_log_final_ && output.staged_in != no_node) return item_for_lost(path, output);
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
      const File original = layout_->open(patched->from.directory)->open_file(patched->from.name, O_RDONLY);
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
  std::optional<Layout> layout_;
  std::map<std::string, const Entry*> patched_;  // by the name of their data
};

}  // namespace

ExportReport export_kept_output(const Target& target, std::string_view id, const Path& kept_in,
                                Workspace& destination, NodeId directory) {
  std::optional<Site> site;
  const bool is_there = unless_gone([&] { site.emplace(target); });
  if (!is_there) site.emplace(target, Directory::open(Storage::real(), kept_in));  // for its workers alone
  ExportWriter writer(destination, directory);
  return export_kept(*site, is_there ? TargetIs::there : TargetIs::gone, id, kept_in, writer);
}

ExportReport export_outputs(const Target& target, std::string_view id, const std::optional<Path>& kept_in,
                            Workspace& destination, NodeId directory) {
  Site site(target);
  const ManifestReading reading = read_usable_manifest(site, id, WithOutputs::yes);
  const ManifestContents& contents = reading.contents;
  const State state = reading.manifest->state();
  if (is_half_published(state) || state == State::done) {
    throw Error(
        Failure::busy,
        "transaction " + std::string(id) + " is being published, so its output is no longer in one place",
        "canny recover finishes that, if it has died");
  }
  ExportWriter writer(destination, directory);
  if (const auto kept = contents.header ? find_kept(*contents.header, kept_in) : std::nullopt;
      kept && state != State::ready) {
    return export_kept(site, TargetIs::there, id, *kept, writer);
  }
  const auto outputs = outputs_by_path(contents);
  StagedOutputs staged(site, contents, state);
  return writer.write(site.pool(), outputs.size(),
                      [&](size_t i) { return staged.item(outputs[i].first, *outputs[i].second); });
}

}  // namespace canny
