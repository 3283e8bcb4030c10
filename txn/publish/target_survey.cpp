#include "txn/publish/target_survey.hpp"

#include <cerrno>
#include <utility>

#include "txn/exec/retry.hpp"

namespace canny {

TargetSurvey::TargetSurvey(OpenTarget& target, const DirectoryRef& top, Selection selection)
    : DirectorySurvey(top), target_(target), selection_(std::move(selection)) {
  run();
}

void TargetSurvey::for_each(size_t count, const std::function<void(size_t)>& task) {
  target_.pool().for_each(count, task);
}

void TargetSurvey::attempt(Level /*level*/, const std::function<void()>& step) {
  try {
    retry_transient(target_.options(), step);
  } catch (const IoError& error) {
    if (error.code() != ENOENT && error.code() != EACCES) throw;
  }
}

std::vector<DirectoryItem> TargetSurvey::list(size_t index, const Directory& directory) {
  std::optional<std::vector<DirectoryItem>> selected = selection_ ? selection_(*this, index) : std::nullopt;
  return selected ? std::move(*selected) : directory.list();
}

}  // namespace canny
