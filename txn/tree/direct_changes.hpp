// Remembers which paths on the target a job has changed through direct files, so that a receipt can name what
// a rollback leaves behind.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace canny {

// The paths are relative to the target.
class DirectChanges {
 public:
  void note_created(const std::string& path) { was_created_.try_emplace(path, true); }
  void note_changed(const std::string& path) { was_created_.try_emplace(path, false); }

  // If the job itself created the file, its removal leaves no change.
  void note_removed(const std::string& path) {
    const auto entry = was_created_.try_emplace(path, false).first;
    if (entry->second) was_created_.erase(entry);
  }

  // A checkpoint makes the present files the state that a rollback is compared with.
  void note_checkpoint() {
    for (auto& [path, was_created] : was_created_) was_created = false;
  }

  // Returns the paths in byte order. It leaves out a new directory if it returns a path below it.
  [[nodiscard]] std::vector<std::string> paths() const {
    std::vector<std::string> paths;
    for (const auto& [path, was_created] : was_created_) {
      const auto below = was_created_.lower_bound(path + '/');
      if (below == was_created_.end() || !below->first.starts_with(path + '/')) paths.push_back(path);
    }
    return paths;
  }

 private:
  std::map<std::string, bool> was_created_;
};

}  // namespace canny
