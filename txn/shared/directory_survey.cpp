#include "txn/shared/directory_survey.hpp"

#include <cerrno>
#include <utility>
#include <vector>

#include "txn/base/error.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

void DirectorySurvey::run() {
  attempt(Level::top, [&] { entries_[0].attributes = open(0)->metadata().stat(Freshness::fresh); });
  // Each pass lists the entries of one level, which are those from `begin` to `end`, and so finds the next
  // level.
  size_t begin = 0;
  while (begin < entries_.size()) {
    const size_t end = entries_.size();
    list_level(begin, end);
    for_each(entries_.size() - end, [&](size_t i) {
      stat(entries_[end + i]);
      if (entries_[end + i].attributes.mode != 0) visit(end + i);
    });
    begin = end;
  }
}

std::string DirectorySurvey::path_of(size_t index) const {
  std::string path = entries_[index].name;
  for (size_t at = entries_[index].parent; at != 0; at = entries_[at].parent)
    path.insert(0, entries_[at].name + "/");
  return path;
}

DirectoryRef DirectorySurvey::open(size_t index) {
  if (DirectoryRef cached = cache_.find(index)) return cached;
  DirectoryRef directory = cache_.open(
      index, [&](size_t each) { return entries_[each].parent; },
      [&](const Directory& parent, size_t each) { return parent.find_directory(entries_[each].name); });
  if (!directory) throw IoError(ENOENT, "open", path_of(index));
  return directory;
}

void DirectorySurvey::list_level(size_t begin, size_t end) {
  std::vector<std::vector<DirectoryItem>> listings(end - begin);
  for_each(listings.size(), [&](size_t i) {
    SurveyedEntry& entry = entries_[begin + i];
    if (!entry.attributes.is_directory()) return;
    attempt(begin == 0 ? Level::top : Level::below, [&] {
      listings[i] = list(begin + i, *open(begin + i));
      entry.is_listed = true;
    });
  });
  for (size_t parent = begin; parent < end; ++parent) {
    for (DirectoryItem& item : listings[parent - begin])
      entries_.push_back(
          {parent, parent == 0 ? entries_.size() : entries_[parent].top, std::move(item.name)});
  }
}

void DirectorySurvey::stat(SurveyedEntry& entry) {
  attempt(entry.parent == 0 ? Level::top : Level::below, [&] {
    entry.attributes = open(entry.parent)->at(entry.name).find(Freshness::fresh).value_or(Attributes{});
  });
}

}  // namespace canny
