// The survey of a shared directory. Its calls go to the target, so they run in parallel and are retried.
#pragma once

#include <string>
#include <vector>

#include "txn/exec/open_target.hpp"
#include "txn/format/records.hpp"
#include "txn/shared/directory_survey.hpp"

namespace canny {

// This is the shared directory's id in the manifest. The ids of its entries follow it.
constexpr InodeId shared_directory_inode = root_inode + 1;

class SharedDirectoryScan final : public DirectorySurvey {
 public:
  enum class Syncing { no, yes };

  // The constructor runs the whole survey. With Syncing::yes, it also syncs each file and directory.
  SharedDirectoryScan(OpenTarget& target, const DirectoryRef& shared, Syncing syncing);

  [[nodiscard]] std::vector<OutputRecord> records(const std::string& transaction) const;

 private:
  void for_each(size_t count, const std::function<void(size_t)>& task) override;
  void attempt(Level level, const std::function<void()>& step) override;
  std::vector<DirectoryItem> list(size_t index, const Directory& directory) override;
  void visit(size_t index) override;

  OpenTarget& target_;
  const Syncing syncing_;
};

}  // namespace canny
