#include "txn/publish/compare.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "txn/api/tuning.hpp"
#include "txn/base/attributes.hpp"
#include "txn/storage/directory_cache.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

bool have_same_bytes(const File& one, const File& other, Extent extent) {
  std::string ours;
  std::string theirs;
  for (uint64_t at = extent.offset; at < extent.end(); at += ours.size()) {
    ours.resize(std::min(tuning::file_comparison_size, extent.end() - at));
    theirs.resize(ours.size());
    if (one.read(at, ours) != ours.size() || other.read(at, theirs) != ours.size() || ours != theirs)
      return false;
  }
  return true;
}

}  // namespace

bool are_identical(PlanProgress& progress, const EntryLocation& ours, const EntryLocation& theirs) {
  const DirectoryRef here = progress.open(ours.directory);
  const DirectoryRef there = progress.open(theirs.directory);
  const std::optional<Attributes> mine = here->at(ours.name).find();
  const std::optional<Attributes> other = there->at(theirs.name).find();
  if (!mine || !other || mine->mode != other->mode || mine->size != other->size || mine->is_directory())
    return false;
  if (mine->is_symlink()) return here->read_link(ours.name) == there->read_link(theirs.name);
  if (!mine->is_file()) return mine->device == other->device;
  return there->at(theirs.name).allows(R_OK) &&
         have_same_bytes(here->open_own_file(ours.name, O_RDONLY), there->open_file(theirs.name, O_RDONLY),
                         {0, mine->size});
}

bool is_already_applied(PlanProgress& progress, const Patch& patch, const EntryLocation& file) {
  const DirectoryRef there = progress.open(file.directory);
  const Attributes now = there->at(file.name).stat();
  if (!now.is_file() || now.size != patch.size || !patch.erased.empty() || !there->at(file.name).allows(R_OK))
    return false;
  if (patch.written.empty()) return true;
  const File ours = progress.open(patch.data.directory)->open_own_file(patch.data.name, O_RDONLY);
  const File theirs = there->open_file(file.name, O_RDONLY);
  return std::all_of(patch.written.begin(), patch.written.end(),
                     [&](Extent extent) { return have_same_bytes(ours, theirs, extent); });
}

}  // namespace canny
