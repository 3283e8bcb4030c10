// The part of the clean phase that --keep-old adds. It moves the old versions out of their slots and into the
// manifest's directory, where nobody else can reach them, and where they are in no later command's way.
//
// Each step is safe to repeat, and is synced on return. No step deletes an old version.
#pragma once

#include <string>
#include <vector>

#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/plan.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {

class OldVersionKeeper {
 public:
  OldVersionKeeper(OpenTarget& target, Manifest& manifest, const Plan& plan, PlanProgress& progress)
      : target_(target), manifest_(manifest), plan_(plan), progress_(progress) {}

  // This comes before the other slots are deleted, because a file's slot may be in a shard.
  void keep_files();
  // This comes after that, because a directory may contain such slots.
  void keep_directories();
  // This writes down what is published, and where the old versions are.
  void record();

 private:
  void keep(const std::vector<EntryIndex>& batch);
  void keep_one(EntryIndex index);
  [[nodiscard]] std::vector<std::string> paths_in_place(const std::vector<DirectoryItem>& kept) const;
  void write_durably(const std::string& name, const std::string& bytes);

  OpenTarget& target_;
  Manifest& manifest_;
  const Plan& plan_;
  PlanProgress& progress_;
};

}  // namespace canny
