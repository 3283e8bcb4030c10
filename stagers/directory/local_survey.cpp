#include "stagers/directory/local_survey.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"

namespace canny::directory {

LocalSurvey::LocalSurvey(const Location& top, Watcher& watcher, JobState job, std::function<bool()> must_stop)
    : DirectorySurvey(std::make_shared<const Directory>(top.open_directory())),
      watcher_(watcher),
      job_(job),
      must_stop_(std::move(must_stop)) {
  const activity::CallRoleScope local(activity::CallRole::local);
  run();
}

uint64_t LocalSurvey::bytes() const {
  uint64_t bytes = 0;
  for (const SurveyedEntry& entry : entries()) {
    const Attributes& attributes = entry.attributes;
    if (attributes.is_file()) bytes += attributes.blocks * S_BLKSIZE / std::max(attributes.links, 1U);
  }
  return bytes;
}

void LocalSurvey::for_each(size_t count, const std::function<void(size_t)>& task) {
  if (job_ == JobState::running) {
    for (size_t i = 0; i < count; ++i) {
      if (must_stop_()) throw Cancelled();
      task(i);
    }
    return;
  }
  pool_.for_each(count, [&](size_t i) {
    const activity::CallRoleScope local(activity::CallRole::local);
    if (must_stop_()) throw Cancelled();
    task(i);
  });
}

void LocalSurvey::attempt(Level /*level*/, const std::function<void()>& step) {
  try {
    step();
  } catch (const IoError&) {
    if (job_ == JobState::ended) throw;
  }
}

std::vector<DirectoryItem> LocalSurvey::list(size_t index, const Directory& directory) {
  if (job_ == JobState::running) watcher_.watch(directory, InodeKey::of(entries()[index].attributes));
  std::vector<DirectoryItem> items = directory.list();
  std::erase_if(items, [&](const DirectoryItem& item) {
    if (!is_hidden_name(item.name)) return false;
    if (job_ == JobState::ended) {
      const std::optional<std::string_view> id = transaction_id_of(item.name);
      if (id && item.name == manifest_directory_name(*id) && directory.at(item.name).stat().is_directory())
        has_found_manifest_ = true;
      log::warning("leaving out {}, since canny reserves that name",
                   escape((Path(path_of(index)) / item.name).native()));
    }
    return true;
  });
  return items;
}

void LocalSurvey::visit(size_t index) {
  const Attributes& attributes = entries()[index].attributes;
  if (job_ == JobState::ended && attributes.is_directory()) make_searchable(open(index)->fd(), attributes);
}

void make_searchable(int directory, const Attributes& attributes) {
  constexpr uint32_t needed = S_IRUSR | S_IXUSR;
  if ((attributes.mode & needed) == needed) return;
  ::chmod(fmt::format("/proc/self/fd/{}", directory).c_str(), attributes.permissions() | needed);
}

}  // namespace canny::directory
