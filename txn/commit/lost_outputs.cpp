#include "txn/commit/lost_outputs.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "txn/base/names.hpp"
#include "txn/commit/logged_directories.hpp"
#include "txn/commit/publisher.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

class Search {
 public:
  Search(Site& site, const ManifestContents& contents, const Plan& plan, Layout& layout)
      : site_(site), plan_(plan), layout_(layout), transaction_(contents.header->id) {
    for (const auto& [id, output] : contents.outputs) {
      if (output.staged_in == no_node) continue;
      const std::string& name = staged_name_of(output);
      logged_[is_slot_of(name, transaction_) ? no_node : output.staged_in][name] = &output;
    }
  }

  std::vector<Problem> run() {
    for (EntryIndex index = 1; index < plan_.entries.size(); ++index) {
      const Entry& entry = plan_.entries[index];
      if (entry.action != Action::add || !entry.is_directory() ||
          layout_.position(index) != Layout::Position::slot)
        continue;
      if (const OutputRecord* top = record_at(entry.slot)) directories_.push_back({top, 0, index});
    }
    for (size_t i = 1; i < directories_.size(); ++i) {
      for (const auto& [name, output] : logged_[directories_[i].record->id]) {
        if (S_ISDIR(output->mode) && output->parent != no_node) directories_.push_back({output, i});
      }
    }
    site_.pool().for_each(directories_.size() - 1, [&](size_t i) { compare(i + 1); });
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
  const OutputRecord* record_at(Spot spot) {
    std::vector<std::string> names{spot.name};
    for (; !is_slot_of(spot.name, transaction_); names.push_back(spot.name)) {
      if (spot.directory == 0) return nullptr;
      spot = Spot(plan_.entries[spot.directory].start());
    }
    const OutputRecord* record = nullptr;
    for (; !names.empty(); names.pop_back()) {
      const auto& siblings = logged_[record != nullptr ? record->id : no_node];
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

  SharedDirectory open(size_t index) {
    return cache_.open(
        index, [&](size_t each) { return directories_[each].parent; },
        [&](const Directory& parent, size_t each) -> std::optional<Directory> {
          const StagedDirectory& directory = directories_[each];
          if (directory.parent != 0) return parent.find_directory(staged_name_of(*directory.record));
          const Spot& slot = plan_.entries[directory.entry].slot;
          const SharedDirectory around = layout_.find(slot.directory);
          return around ? around->find_directory(slot.name) : std::nullopt;
        });
  }

  // A directory that is missing is reported by the one above it, and one that the job has closed is skipped.
  void compare(size_t index) {
    std::optional<std::vector<std::string>> names;
    try {
      persist(site_.target(), [&] {
        if (const SharedDirectory directory = open(index)) names = fresh_listing(*directory, {}, SIZE_MAX);
      });
    } catch (const IoError& error) {
      if (error.code() != EACCES) throw;
    }
    const std::lock_guard lock(mutex_);
    for (const auto& [name, output] : logged_[directories_[index].record->id]) {
      if (names && output->parent != no_node && !std::ranges::binary_search(*names, name))
        lost_.push_back({path_of(index, output->name), lost_new_version});
    }
  }

  Site& site_;
  const Plan& plan_;
  Layout& layout_;
  const std::string transaction_;
  // By the directory that they are staged in, and their name there. All slots are under no_node.
  std::map<NodeId, std::map<std::string, const OutputRecord*>> logged_;
  std::vector<StagedDirectory> directories_{1};  // the first stands for the target
  DirectoryCache cache_{0, site_.shared_root()};
  std::mutex mutex_;  // guards lost_ and logged_ during the comparison
  std::vector<Problem> lost_;
};

}  // namespace

std::vector<Problem> lost_outputs(Site& site, const ManifestContents& contents, const Plan& plan,
                                  Layout& layout) {
  return Search(site, contents, plan, layout).run();
}

}  // namespace canny
