#include "txn/parts/patch_copy.hpp"

#include <fcntl.h>

#include <cerrno>

#include "txn/work/retry.hpp"

namespace canny {
namespace {

void copy_extent(const Target& target, const File& from, Extent extent, const OpenFile& to) {
  std::string bytes;
  for (uint64_t at = extent.offset; at < extent.end(); at += bytes.size()) {
    bytes.resize(std::min(1 * mib, extent.end() - at));
    persist(target, [&] {
      if (from.read(at, bytes) != bytes.size()) throw IoError(ENODATA, "read", "what another node wrote");
    });
    to.write(at, bytes);
  }
}

}  // namespace

void copy_patch(Model& model, TreeLock& lock, const Node& theirs, const Node& data, const Node& ours) {
  std::optional<File> staged;
  persist(model.site.target(), [&] { staged = model.locator.open_staged(lock, data, O_RDONLY); });
  const Unlocked unlocked(lock);
  Workspace workspace(model);
  const uint64_t size = theirs.attributes.size;
  const uint64_t old_size = theirs.seen->size;
  const OpenFile file = workspace.open(ours.id, theirs.was_overwritten ? Access::write : Access::append);
  if (theirs.was_overwritten) workspace.resize(ours.id, size);

  uint64_t covered = theirs.was_overwritten ? 0 : old_size;
  const auto erase_up_to = [&](uint64_t end) {
    if (covered < std::min(end, old_size)) file.punch(covered, std::min(end, old_size) - covered);
  };
  for (const Range& range : theirs.content->within({covered, size - covered})) {
    erase_up_to(range.offset);
    if (range.where != Where::original) copy_extent(model.site.target(), *staged, range, file);
    covered = range.end();
  }
  erase_up_to(size);
  file.note_close();
}

}  // namespace canny
