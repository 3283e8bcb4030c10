// Lists and stats a tree on the target in parallel, past the client's cache. It leaves out what has
// disappeared, and what the user may not look at.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "txn/exec/open_target.hpp"
#include "txn/shared/directory_survey.hpp"

namespace canny {

class TargetSurvey final : public DirectorySurvey {
 public:
  // Returns the names to survey in a directory, or nothing for all of its names. Any thread may call it.
  using Selection =
      std::function<std::optional<std::vector<DirectoryItem>>(const TargetSurvey&, size_t directory)>;

  TargetSurvey(OpenTarget& target, const DirectoryRef& top, Selection selection = {});

  void for_each(size_t count, const std::function<void(size_t)>& task) override;

 private:
  void attempt(Level level, const std::function<void()>& step) override;
  std::vector<DirectoryItem> list(size_t index, const Directory& directory) override;
  void visit(size_t /*index*/) override {}

  OpenTarget& target_;
  const Selection selection_;
};

}  // namespace canny
