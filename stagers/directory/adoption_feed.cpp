#include "stagers/directory/adoption_feed.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "txn/base/error.hpp"

namespace canny::directory {
namespace {

std::vector<bool> find_new_trees(const Mirror& mirror, const std::deque<SurveyedEntry>& entries) {
  std::vector<bool> is_new(entries.size(), true);
  for (size_t i = entries.size() - 1; i > 0; --i) {
    const Attributes& found = entries[i].attributes;
    if (found.mode != 0 && mirror.find(InodeKey::of(found)) != nullptr) is_new[i] = false;
    if (!is_new[i]) is_new[entries[i].parent] = false;
  }
  return is_new;
}

}  // namespace

AdoptionFeed::AdoptionFeed(Workspace& workspace, Mirror& mirror, DirectorySurvey& survey,
                           const ForEach& for_each, const std::string& directory_name)
    : workspace_(workspace),
      mirror_(mirror),
      entries_(survey.entries()),
      is_new_(find_new_trees(mirror, entries_)),
      ids_(entries_.size(), no_inode) {
  std::vector<std::pair<size_t, std::string*>> links;
  for (size_t i = 1; i < entries_.size(); ++i) {
    if (is_new_[i] && entries_[i].attributes.is_symlink()) links.emplace_back(i, &link_texts_[i]);
  }
  for_each(links.size(), [&](size_t i) {
    const SurveyedEntry& link = entries_[links[i].first];
    std::optional<std::string> text = survey.open(link.parent)->read_link(link.name);
    if (!text) throw IoError(ENOENT, "read the link", survey.path_of(links[i].first));
    *links[i].second = std::move(*text);
  });
  ids_[0] = workspace.add_holder(root_inode, directory_name);
}

InodeId AdoptionFeed::holder_for(size_t index) {
  std::vector<size_t> missing;
  for (size_t at = index; ids_[at] == no_inode; at = entries_[at].parent) missing.push_back(at);
  for (; !missing.empty(); missing.pop_back()) {
    const SurveyedEntry& directory = entries_[missing.back()];
    ids_[missing.back()] = workspace_.add_holder(ids_[directory.parent], directory.name);
  }
  return ids_[index];
}

void AdoptionFeed::adopt(size_t index, MirrorEntry* directory) {
  const SurveyedEntry& entry = entries_[index];
  const Attributes& attributes = entry.attributes;
  if (directory != nullptr) mirror_.free_name(*directory, entry.name);
  const InodeId holder = holder_for(entry.parent);
  ids_[index] = workspace_.adopt(directory != nullptr ? directory->id : holder, holder, entry.name,
                                 attributes, attributes.is_symlink() ? link_texts_.at(index) : "");
  // The survey has unlocked such a directory, so the commit must give it its mode.
  if (attributes.is_directory() && (attributes.mode & S_IRWXU) != S_IRWXU)
    workspace_.set_attributes(ids_[index], {.permissions = attributes.permissions()});
}

// No node sees the closes of the others, so the change times give the order.
void AdoptionFeed::note_last_close() {
  std::pair<Timestamp, InodeId> newest{{}, no_inode};
  for (size_t i = 1; i < entries_.size(); ++i) {
    if (entries_[i].attributes.is_file() && ids_[i] != no_inode)
      newest = std::max(newest, {entries_[i].attributes.changed, ids_[i]});
  }
  for (const auto& [id, entry] : mirror_.entries()) {
    if (entry.seeded && entry.seeded->is_edited) newest = std::max(newest, {entry.seen.changed, id});
  }
  if (newest.second != no_inode) workspace_.open(newest.second, Access::read).note_close_at(newest.first);
}

}  // namespace canny::directory
