#include "txn/shared/current_outputs.hpp"

#include <cerrno>
#include <optional>
#include <utility>
#include <vector>

#include "txn/exec/retry.hpp"
#include "txn/shared/shared_directory.hpp"
#include "txn/shared/shared_directory_scan.hpp"

namespace canny {
namespace {

// These ids lie above all that a manifest can have.
constexpr InodeId first_staged_id = uint64_t{1} << 62U;
constexpr InodeId first_old_id = uint64_t{1} << 63U;

// Returns, for each entry of the survey, the attributes of the target's entry with the same path.
std::vector<std::optional<Attributes>> find_originals(OpenTarget& target, const DirectorySurvey& survey) {
  const std::deque<SurveyedEntry>& entries = survey.entries();
  std::vector<std::optional<Attributes>> originals(entries.size());
  originals[0] = entries[0].attributes;
  DirectoryCache cache(0, target.root_ref());
  const auto find = [&](size_t index) {
    const DirectoryRef parent = cache.open(
        entries[index].parent, [&](size_t each) { return entries[each].parent; },
        [&](const Directory& above, size_t each) { return above.find_directory(entries[each].name); });
    if (parent) originals[index] = parent->at(entries[index].name).find();
  };
  // Each pass handles one level of the tree.
  for (size_t begin = 1, end = 1; begin < entries.size(); begin = end) {
    while (end < entries.size() && entries[end].parent < begin) ++end;
    target.pool().for_each(end - begin, [&](size_t i) {
      const std::optional<Attributes>& parent = originals[entries[begin + i].parent];
      if (!parent || !parent->is_directory()) return;
      try {
        retry_transient(target.options(), [&] { find(begin + i); });
      } catch (const IoError& error) {
        if (error.code() != EACCES) throw;
      }
    });
  }
  return originals;
}

}  // namespace

void list_current_outputs(OpenTarget& target, const std::string& transaction, ManifestContents& contents) {
  const std::unique_ptr<SharedDirectory> shared = SharedDirectory::find(target, transaction);
  if (!shared) return;
  const SharedDirectoryScan scan(target, shared->directory_ref(), SharedDirectoryScan::Purpose::list);
  const std::vector<std::optional<Attributes>> originals = find_originals(target, scan);
  contents.outputs.clear();
  for (OutputRecord& record : scan.records(transaction, first_staged_id)) {
    const size_t index = record.id - first_staged_id;
    const SurveyedEntry& entry = scan.entries()[index];
    const std::optional<Attributes>& original = originals[index];
    if (contents.directories.contains(first_old_id + entry.parent))
      record.parent = first_old_id + entry.parent;
    if (index > 0 && original) {
      record.kind = OutputKind::changed;
      const bool has_same_type = original->type() == entry.attributes.type();
      if (has_same_type && original->is_directory()) {
        contents.directories[first_old_id + index] = {first_old_id + index, record.parent, record.name};
        record.parent = no_inode;
      } else if (has_same_type && original->size == entry.attributes.size &&
                 original->modified == entry.attributes.modified) {
        continue;
      }
    }
    contents.outputs[record.id] = std::move(record);
  }
}

}  // namespace canny
