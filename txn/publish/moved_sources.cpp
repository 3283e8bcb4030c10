#include "txn/publish/moved_sources.hpp"

#include <sys/stat.h>

#include <atomic>
#include <boost/range/adaptor/reversed.hpp>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "txn/base/mutex.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/manifest_reader.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {
namespace {

bool is_removal(const PlanEntry& entry) {
  return entry.action == PlanAction::remove || entry.action == PlanAction::remove_with_parent;
}

// The removal of one hard link changes the ctime that the others show.
bool is_unchanged(const PlanEntry& entry, const Attributes& now) {
  if (now.type() != entry.type) return false;
  if (!entry.details || !entry.details->expected) return entry.is_directory();
  const Attributes& seen = *entry.details->expected;
  if (now.inode_number != seen.inode_number) return false;
  return entry.is_directory() || (now.size == seen.size && now.modified == seen.modified &&
                                  (now.changed == seen.changed || now.links != seen.links));
}

// Returns false if the entry has changed.
bool try_to_remove(const Directory& directory, const PlanEntry& entry) {
  const std::optional<Attributes> now = directory.at(entry.from.name).find(Freshness::fresh);
  if (!now) return true;
  if (!is_unchanged(entry, *now)) return false;
  if (entry.is_directory()) {
    directory.remove_directory(entry.from.name);
  } else {
    directory.unlink(entry.from.name);
  }
  return true;
}

class SourceRemover {
 public:
  SourceRemover(OpenTarget& target, const Plan& changes)
      : target_(target), changes_(changes), directories_(target, changes) {}

  CommitReport run() {
    const auto depth = changes_.depths(&PlanEntry::final_location, [](const PlanEntry&) { return true; });
    std::map<uint32_t, std::map<EntryIndex, std::vector<EntryIndex>>> by_depth_and_directory;
    for (EntryIndex index = 1; index < changes_.entries.size(); ++index) {
      const PlanEntry& entry = changes_.entries[index];
      if (is_removal(entry)) by_depth_and_directory[depth[index]][entry.from.directory].push_back(index);
    }
    for (const auto& level : boost::adaptors::reverse(by_depth_and_directory)) {
      const std::vector<std::pair<EntryIndex, std::vector<EntryIndex>>> groups(level.second.begin(),
                                                                               level.second.end());
      target_.pool().for_each(groups.size(),
                              [&](size_t i) { remove_from(groups[i].first, groups[i].second); });
    }
    const MutexLock lock(mutex_);
    return std::move(report_);
  }

 private:
  void remove_from(EntryIndex parent, const std::vector<EntryIndex>& entries) {
    DirectoryRef directory;
    std::optional<uint32_t> read_only_mode;
    attempt(parent, [&] {
      directory = directories_.find(parent);
      if (!directory) return;
      const uint32_t mode = directory->metadata().stat().permissions();
      if ((mode & S_IWUSR) != 0) return;
      directory->metadata().set_permissions(mode | S_IWUSR);
      read_only_mode = mode;
    });
    if (!directory) return;
    for (const EntryIndex index : entries) {
      attempt(index, [&] {
        if (!try_to_remove(*directory, changes_.entries[index]))
          keep(index, "it changed after it was copied");
      });
    }
    attempt(parent, [&] {
      if (read_only_mode) directory->metadata().set_permissions(*read_only_mode);
      if (!is_removal(changes_.entries[parent])) directory->sync();
    });
  }

  // An outage ends the removal, and recovery continues it. Any other failure only leaves that entry.
  void attempt(EntryIndex index, const std::function<void()>& action) {
    try {
      retry_transient(target_.options(), [&] { ignore_missing(action); });
    } catch (const IoError& error) {
      if (is_transient(error)) throw;
      keep(index, describe_errno(error.code()));
    }
  }

  void keep(EntryIndex index, std::string reason) {
    const MutexLock lock(mutex_);
    report_.leftovers.push_back({changes_.path_of(index), std::move(reason)});
    report_.unpublished.insert(changes_.path_of(index));
  }

  OpenTarget& target_;
  const Plan& changes_;
  PlanProgress directories_;
  Mutex mutex_;
  CommitReport report_ GUARDED_BY(mutex_);
};

}  // namespace

Plan plan_for_moved_sources(OnConflict on_conflict) {
  Plan plan{.removes_moved_sources = on_conflict != OnConflict::theirs};
  plan.entries.push_back({.type = S_IFDIR});
  return plan;
}

bool are_copies_in_place(OpenTarget& target, Manifest& manifest) {
  const ManifestContents contents = manifest.read(WithOutputs::yes);
  const auto outputs = outputs_by_path(contents);
  std::atomic<bool> are_in_place = true;
  target.pool().for_each(outputs.size(), [&](size_t i) {
    const Path path(outputs[i].first);
    const OutputRecord& output = *outputs[i].second;
    if (output.kind == OutputKind::removed || !are_in_place) return;
    retry_transient(target.options(), [&] {
      std::optional<Directory> directory = target.root().open_directory(".");
      for (const Path& name : path.parent_path()) {
        if (directory) directory = directory->find_directory(name.native());
      }
      const std::optional<Attributes> copy =
          directory ? directory->at(path.filename().native()).find(Freshness::fresh) : std::nullopt;
      if (!copy || copy->type() != (output.mode & S_IFMT) || (copy->is_file() && copy->size != output.size))
        are_in_place = false;
    });
  });
  return are_in_place;
}

CommitReport remove_moved_sources(OpenTarget& target, const Plan& changes) {
  return SourceRemover(target, changes).run();
}

}  // namespace canny
