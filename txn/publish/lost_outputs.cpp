#include "txn/publish/lost_outputs.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "txn/base/names.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/logged_directories.hpp"
#include "txn/publish/publisher.hpp"

namespace canny {
namespace {

class Search {
 public:
  Search(OpenTarget& target, const ManifestContents& contents, const Plan& plan, PlanProgress& progress)
      : target_(target), plan_(plan), progress_(progress), transaction_(contents.header->id) {
    for (const auto& [id, output] : contents.outputs) {
      if (output.staged_in == no_inode) continue;
      const std::string& name = staged_name_of(output);
      logged_[is_slot_of(name, transaction_) ? no_inode : output.staged_in][name] = &output;
    }
  }

  std::vector<Problem> run() {
    for (EntryIndex index = 1; index < plan_.entries.size(); ++index) {
      const Entry& entry = plan_.entries[index];
      if (entry.action != Action::add || !entry.is_directory() ||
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
    std::ranges::sort(lost_, {}, &Problem::path);
    return std::move(lost_);
  }

 private:
  struct StagedDirectory {
    const OutputRecord* record = nullptr;
    size_t parent = 0;     // an index into directories_, or 0 for the top of a tree
    EntryIndex entry = 0;  // of a top
  };

  // A slot's name is unique. Any other name is one in the staged directory above it.
  const OutputRecord* record_at(EntryLocation location) {
    std::vector<std::string> names{location.name};
    for (; !is_slot_of(location.name, transaction_); names.push_back(location.name)) {
      if (location.directory == 0) return nullptr;
      location = EntryLocation(plan_.entries[location.directory].start());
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
          const DirectoryRef around = progress_.find(slot.directory);
          return around ? around->find_directory(slot.name) : std::nullopt;
        });
  }

  // A directory that is missing is reported by the one above it, and one that the job has closed is skipped.
  void compare(size_t index) {
    std::optional<std::vector<std::string>> names;
    try {
      retry_transient(target_.options(), [&] {
        if (const DirectoryRef directory = open(index)) names = fresh_listing(*directory, {}, SIZE_MAX);
      });
    } catch (const IoError& error) {
      if (error.code() != EACCES) throw;
    }
    const std::lock_guard lock(mutex_);
    for (const auto& [name, output] : logged_[directories_[index].record->id]) {
      if (names && output->parent != no_inode && !std::ranges::binary_search(*names, name))
        lost_.push_back({path_of(index, output->name), lost_new_version});
    }
  }

  OpenTarget& target_;
  const Plan& plan_;
  PlanProgress& progress_;
  const std::string transaction_;
  // By the directory that they are staged in, and their name there. All slots are under no_inode.
  std::map<InodeId, std::map<std::string, const OutputRecord*>> logged_;
  std::vector<StagedDirectory> directories_{1};  // the first stands for the target
  DirectoryCache cache_{0, target_.shared_root()};
  std::mutex mutex_;  // guards lost_ and logged_ during the comparison
  std::vector<Problem> lost_;
};

}  // namespace

std::vector<Problem> lost_outputs(OpenTarget& target, const ManifestContents& contents, const Plan& plan,
                                  PlanProgress& progress) {
  return Search(target, contents, plan, progress).run();
}

}  // namespace canny
