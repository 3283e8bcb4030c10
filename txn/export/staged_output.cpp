// Finds the outputs that a manifest lists in their staged copies on the target.
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "txn/exec/retry.hpp"
#include "txn/export/branch_output.hpp"
#include "txn/publish/logged_directories.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {
namespace {

// An empty file or directory stands for an output whose staged copy is lost. The export then shows what is
// missing.
ExportItem placeholder_item(const std::string& path, const OutputRecord& output) {
  if (S_ISDIR(output.mode))
    return {.path = path, .attributes = {.mode = output.mode, .modified = Timestamp::now()}};
  return {.path = path,
          .attributes = {.mode = S_IFREG | S_IRUSR | S_IWUSR, .modified = Timestamp::now()},
          .is_complete = false,
          .read = [](const DataSink&) {}};
}

std::string old_path_in(const Plan& plan, const EntryLocation& location) {
  std::string path = location.name;
  for (EntryIndex at = location.directory; at != 0; at = plan.entries[at].initial_location().directory)
    path.insert(0, plan.entries[at].initial_location().name + '/');
  return path;
}

// The staged copy holds only the written ranges. All that is neither written nor erased is in the old file.
// `shift` is the number of bytes that others have appended to the old file since the job saw it.
void read_patched(const File& original, const File& staged, const Patch& patch, uint64_t shift,
                  const DataSink& sink) {
  struct Change {
    Extent extent;
    bool is_written = false;
  };
  std::vector<Change> changes{{{patch.size, 0}}};
  for (const Extent extent : patch.erased) changes.push_back({extent});
  for (const Extent extent : patch.written) changes.push_back({extent, true});
  std::ranges::sort(changes, {}, [](const Change& change) { return change.extent.offset; });
  uint64_t done = 0;
  for (const Change& change : changes) {
    const uint64_t end = std::min(change.extent.offset, patch.old_size) + shift;
    if (done < end) read_file_data(original, {done, end - done}, sink);
    if (change.is_written) read_file_data(staged, change.extent, sink, shift);
    done = change.extent.end() + shift;
  }
}

class StagedOutput final : public BranchOutput {
 public:
  StagedOutput(OpenTarget& target, ManifestReading reading)
      : contents_(std::move(reading.contents)),
        directories_(target, contents_),
        is_log_final_(reading.manifest->state() == ManifestState::ready ||
                      is_half_published(reading.manifest->state())) {
    is_partial = !is_log_final_ || !contents_.changes;
    std::map<std::string, std::string> sources;
    if (!is_partial) {
      progress_.emplace(target, *contents_.changes);
      sources = index_plan(*contents_.changes);
    }
    for (auto& [path, named] : outputs_by_path(contents_)) {
      if (is_partial && !named->old_path.empty()) sources[path] = index_logged_name(path, *named);
      if (named->kind == OutputKind::removed) continue;
      const auto same = contents_.outputs.find(named->hard_link_of);
      const OutputRecord& output = same != contents_.outputs.end() ? same->second : *named;
      PendingEntry entry{.path = std::move(path),
                         .mode = output.mode,
                         .size = output.size,
                         .name_existed = named->kind == OutputKind::changed,
                         .has_data = output.staged_in != no_inode,
                         .is_complete = output.complete};
      if (sources.contains(entry.path)) entry.source = sources.at(entry.path);
      if (const PlanEntry* patched = patched_by(output); patched != nullptr && patched->details->expected)
        entry.patched_inode = patched->details->expected->inode_number;
      if (is_partial) entry.patched_inode = output.old_inode_number;
      // Without a plan, this is the only sign that a new directory takes the place of an old entry.
      if (is_partial && entry.name_existed && entry.has_data && S_ISDIR(entry.mode))
        vacated.push_back({entry.path, entry.path, S_IFDIR});
      entries.push_back(std::move(entry));
      records_.push_back(&output);
    }
  }

  std::optional<ExportItem> item(size_t index) override {
    const std::string& path = entries[index].path;
    const OutputRecord& output = *records_[index];
    const DirectoryRef parent = directories_.find(output.staged_in);
    const std::string& name = staged_name_of(output);
    const std::optional<Attributes> found = parent ? parent->at(name).find(Freshness::fresh) : std::nullopt;
    if (!found) return is_log_final_ ? std::optional(placeholder_item(path, output)) : std::nullopt;

    ExportItem item{.path = path, .attributes = *found};
    if (found->type() == (output.mode & S_IFMT)) item.attributes.mode = output.mode;
    if (found->is_symlink()) item.link_text = parent->read_link(name).value_or("");
    if (!found->is_file()) return item;
    const std::optional<Base> base = is_partial ? logged_base_of(output, found->size) : base_of(output);
    item.is_complete = output.complete && found->size == output.size && (!output.is_patch || base);
    if (base) item.attributes.size = base->patch.size + base->shift;
    item.read = [parent, &name, base, size = found->size](const DataSink& sink) {
      const File staged = parent->open_own_file(name, O_RDONLY);
      if (base) {
        read_patched(base->directory->open_file(base->name, O_RDONLY), staged, base->patch, base->shift,
                     sink);
      } else {
        read_file_data(staged, {0, size}, sink);
      }
    };
    return item;
  }

 private:
  // The old file that a patch applies to.
  struct Base {
    DirectoryRef directory;
    std::string name;
    Patch patch;
    uint64_t shift = 0;
  };

  // Fills in `vacated` and `patched_`. Returns the old path for each new name of an old entry.
  std::map<std::string, std::string> index_plan(const Plan& plan) {
    std::map<std::string, std::string> sources;
    for (const PlanEntry& entry : plan.entries) {
      if (entry.patch() != nullptr) patched_[entry.patch()->data.name] = &entry;
      if (entry.leaves_old_name() || entry.action == PlanAction::remove_with_parent)
        vacated.push_back({old_path_in(plan, entry.from), plan.path_of(entry.from), entry.type});
      const PlanEntry& source = entry.action == PlanAction::link ? plan.entries[entry.source] : entry;
      if (entry.gets_new_name() && (source.action == PlanAction::keep || source.leaves_old_name()))
        sources[plan.path_of(entry.to)] = old_path_in(plan, source.from);
    }
    return sources;
  }

  // Does the same for one record of the name log.
  std::string index_logged_name(const std::string& path, const OutputRecord& record) {
    if (record.kind == OutputKind::removed) vacated.push_back({record.old_path, path, record.mode & S_IFMT});
    if (record.kind == OutputKind::moved)
      vacated.push_back({record.old_path, record.old_path, record.mode & S_IFMT});
    return record.old_path;
  }

  [[nodiscard]] const PlanEntry* patched_by(const OutputRecord& output) const {
    const auto found = output.is_patch ? patched_.find(staged_name_of(output)) : patched_.end();
    return found != patched_.end() ? found->second : nullptr;
  }

  // Returns nothing if the output is no patch, or if somebody else has removed, replaced or rewritten the old
  // file.
  std::optional<Base> base_of(const OutputRecord& output) {
    const PlanEntry* patched = patched_by(output);
    if (patched == nullptr) return std::nullopt;
    Base base{.name = patched->from.name, .patch = *patched->patch()};
    std::optional<Attributes> now;
    ignore_missing([&] {
      base.directory = progress_->open(patched->from.directory);
      now = base.directory->at(base.name).find(Freshness::fresh);
    });
    const std::optional<Attributes>& seen = patched->details->expected;
    if (!now || !now->is_file()) return std::nullopt;
    if (!seen) return base;
    if (base.patch.is_append && now->size > seen->size) base.shift = now->size - seen->size;
    const bool is_same =
        now->size == seen->size && now->modified == contents_.undo_history.expected_times(*seen).modified;
    if (now->inode_number != seen->inode_number || (base.shift == 0 && !is_same)) return std::nullopt;
    return base;
  }

  // Does the same without a plan. All that the record does not take from the old file counts as written.
  std::optional<Base> logged_base_of(const OutputRecord& output, uint64_t staged_size) {
    if (output.old_inode_number == 0) return std::nullopt;
    Base base{.directory = directories_.find(output.parent), .name = output.name};
    Patch& patch = base.patch;
    for (const Extent extent : output.old_extents) {
      if (extent.offset < patch.old_size || extent.end() < extent.offset) return std::nullopt;
      if (extent.offset > patch.old_size)
        patch.written.push_back({patch.old_size, extent.offset - patch.old_size});
      patch.old_size = extent.end();
    }
    patch.size = std::max(staged_size, patch.old_size);
    if (patch.size > patch.old_size) patch.written.push_back({patch.old_size, patch.size - patch.old_size});
    const std::optional<Attributes> now =
        base.directory ? base.directory->at(base.name).find(Freshness::fresh) : std::nullopt;
    if (!now || !now->is_file() || now->inode_number != output.old_inode_number || now->size < patch.old_size)
      return std::nullopt;
    return base;
  }

  const ManifestContents contents_;
  LoggedDirectories directories_;
  const bool is_log_final_;
  std::optional<PlanProgress> progress_;
  std::map<std::string, const PlanEntry*> patched_;  // The key is the name of the patch's staged copy.
  std::vector<const OutputRecord*> records_;         // This has the record with the data of each entry.
};

}  // namespace

std::unique_ptr<BranchOutput> read_staged_output(OpenTarget& target, ManifestReading reading) {
  return std::make_unique<StagedOutput>(target, std::move(reading));
}

}  // namespace canny
