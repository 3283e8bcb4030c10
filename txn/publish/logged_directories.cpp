#include "txn/publish/logged_directories.hpp"

#include <cerrno>
#include <optional>
#include <utility>

#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"

namespace canny {

const std::string& staged_name_of(const OutputRecord& output) {
  return output.staged_name.empty() ? output.name : output.staged_name;
}

DirectoryRef LoggedDirectories::find(InodeId id) {
  const auto location_of = [&](InodeId each) -> std::pair<InodeId, const std::string*> {
    if (const auto old = contents_.directories.find(each); old != contents_.directories.end()) {
      return {old->second.parent, &old->second.name};
    }
    const auto staged = contents_.outputs.find(each);
    if (staged == contents_.outputs.end() || staged->second.staged_in == no_inode)
      return {root_inode, nullptr};
    return {staged->second.staged_in, &staged_name_of(staged->second)};
  };
  // Records from different moments of a running transaction may form a loop, so the number of steps is
  // limited.
  size_t hops_left = contents_.directories.size() + contents_.outputs.size() + 2;
  return cache_.open(
      id,
      [&](InodeId each) {
        if (hops_left > 0) --hops_left;
        return hops_left == 0 ? root_inode : location_of(each).first;
      },
      [&](const Directory& parent, InodeId each) {
        const std::string* name = hops_left == 0 ? nullptr : location_of(each).second;
        return name != nullptr ? parent.find_directory(*name) : std::nullopt;
      });
}

std::vector<std::string> slots_in(InodeId id, const Directory& directory, Manifest& manifest) {
  std::vector<std::string> names;
  try {
    for (DirectoryItem& item : directory.list()) names.push_back(std::move(item.name));
  } catch (const IoError& error) {
    if (error.code() != EACCES) throw;
    for (const auto& [number, output] : manifest.read(WithOutputs::yes).outputs) {
      if (output.staged_in == id) names.push_back(staged_name_of(output));
    }
  }
  std::erase_if(names, [&](const std::string& name) { return !is_slot_of(name, manifest.id()); });
  return names;
}

}  // namespace canny
