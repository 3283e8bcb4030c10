#include "txn/publish/lost_outputs.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/mutex.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/logged_directories.hpp"
#include "txn/publish/uncached_reads.hpp"
#include "txn/storage/directory_cache.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

class LostOutputSearch {
 public:
  LostOutputSearch(OpenTarget& target, const ManifestContents& contents, const Plan& plan,
                   PlanProgress& progress)
      : target_(target), plan_(plan), progress_(progress), transaction_(contents.header->id) {
    for (const auto& [id, output] : contents.outputs) {
      if (output.staged_in == no_inode) continue;
      const std::string& name = staged_name_of(output);
      logged_[is_slot_of(name, transaction_) ? no_inode : output.staged_in][name] = &output;
    }
  }

  std::vector<Problem> run() {
    for (EntryIndex index = 1; index < plan_.entries.size(); ++index) {
      const PlanEntry& entry = plan_.entries[index];
      if (entry.action != PlanAction::add || !entry.is_directory() ||
          progress_.position(index) != PlanProgress::Position::slot)
        continue;
      if (const OutputRecord* top = record_at(entry.slot)) directories_.push_back({top, 0, index});
    }
    for (size_t i = 1; i < directories_.size(); ++i) {
      for (const auto& [name, output] : logged_[directories_[i].record->id]) {
        if (S_ISDIR(output->mode) && output->parent != no_inode) directories_.push_back({output, i});
      }
    }
    target_.pool().for_each(directories_.size() - 1, [&](size_t i) { compare(i + 1); });
    const MutexLock lock(mutex_);
    std::ranges::sort(lost_, {}, &Problem::path);
    return std::move(lost_);
  }

 private:
  struct StagedDirectory {
    const OutputRecord* record = nullptr;
    size_t parent = 0;     // This is an index into directories_, or 0 for the top of a staged tree.
    EntryIndex entry = 0;  // For the top of a staged tree, this is its entry in the plan.
  };

  // Returns the record of the entry that is staged at this location, or null. A slot's name is unique, but
  // any other name must be looked up in the staged directory above it.
  const OutputRecord* record_at(EntryLocation location) {
    std::vector<std::string> names{location.name};
    for (; !is_slot_of(location.name, transaction_); names.push_back(location.name)) {
      if (location.directory == 0) return nullptr;
      location = EntryLocation(plan_.entries[location.directory].initial_location());
    }
    const OutputRecord* record = nullptr;
    for (; !names.empty(); names.pop_back()) {
      const auto& siblings = logged_[record != nullptr ? record->id : no_inode];
      if (!siblings.contains(names.back())) return nullptr;
      record = siblings.at(names.back());
    }
    return record;
  }

  [[nodiscard]] std::string path_of(size_t index, std::string below) const {
    for (; directories_[index].parent != 0; index = directories_[index].parent)
      below.insert(0, directories_[index].record->name + "/");
    return plan_.path_of(directories_[index].entry) + "/" + below;
  }

  DirectoryRef open(size_t index) {
    return cache_.open(
        index, [&](size_t each) { return directories_[each].parent; },
        [&](const Directory& parent, size_t each) -> std::optional<Directory> {
          const StagedDirectory& directory = directories_[each];
          if (directory.parent != 0) return parent.find_directory(staged_name_of(*directory.record));
          const EntryLocation& slot = plan_.entries[directory.entry].slot;
          const DirectoryRef slot_parent = progress_.find(slot.directory);
          return slot_parent ? slot_parent->find_directory(slot.name) : std::nullopt;
        });
  }

  // This skips a missing directory, which the comparison of its parent reports. It also skips a directory
  // that the job has made unreadable.
  void compare(size_t index) {
    std::optional<std::vector<std::string>> names;
    try {
      retry_transient(target_.options(), [&] {
        if (const DirectoryRef directory = open(index)) names = fresh_listing(*directory, {}, SIZE_MAX);
      });
    } catch (const IoError& error) {
      if (error.code() != EACCES) throw;
    }
    const MutexLock lock(mutex_);
    for (const auto& [name, output] : logged_[directories_[index].record->id]) {
      if (names && output->parent != no_inode && !std::ranges::binary_search(*names, name))
        lost_.push_back({path_of(index, output->name), lost_new_version});
    }
  }

  OpenTarget& target_;
  const Plan& plan_;
  PlanProgress& progress_;
  const std::string transaction_;
  // The keys are the directory that an output is staged in, and its name there. All slots are under no_inode.
  // A lookup may insert a key, so the parallel comparisons hold mutex_ to use this map. The other uses come
  // before those start.
  std::map<InodeId, std::map<std::string, const OutputRecord*>> logged_;
  std::vector<StagedDirectory> directories_{1};  // The first element stands for the target.
  DirectoryCache cache_{0, target_.root_ref()};
  Mutex mutex_;
  std::vector<Problem> lost_ GUARDED_BY(mutex_);
};

}  // namespace

std::vector<Problem> lost_outputs(OpenTarget& target, const ManifestContents& contents, const Plan& plan,
                                  PlanProgress& progress) {
  return LostOutputSearch(target, contents, plan, progress).run();
}

}  // namespace canny
