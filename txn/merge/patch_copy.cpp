#include "txn/merge/patch_copy.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <string>

#include "txn/api/tuning.hpp"
#include "txn/exec/retry.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {
namespace {

void copy_extent(const TargetOptions& target, const File& from, Extent extent, const OpenFile& to) {
  std::string bytes;
  for (uint64_t at = extent.offset; at < extent.end(); at += bytes.size()) {
    bytes.resize(std::min(tuning::merge_copy_buffer_size, extent.end() - at));
    retry_transient(target, [&] {
      if (from.read(at, bytes) != bytes.size()) throw IoError(ENODATA, "read", "what another node wrote");
    });
    to.write(at, bytes);
  }
}

}  // namespace

void copy_patch(TreeContext& context, TreeLock& lock, const Inode& theirs, const Inode& data,
                const Inode& ours) {
  std::optional<File> staged;
  retry_transient(context.target.options(),
                  [&]() REQUIRES(tree_mutex) { staged = context.opener.open_staged(lock, data, O_RDONLY); });
  const uint64_t size = theirs.attributes.size;
  const uint64_t old_size = theirs.original.attributes->size;
  const bool was_overwritten = theirs.change.was_overwritten;
  uint64_t covered = was_overwritten ? 0 : old_size;
  const std::vector<FileRange> ranges = theirs.content->within({covered, size - covered});

  const TreeUnlock unlocked(lock);
  Workspace workspace(context);
  const OpenFile file = workspace.open(ours.id, was_overwritten ? Access::write : Access::append);
  if (was_overwritten) workspace.resize(ours.id, size);

  // A gap between the part's ranges is a hole. Where the old file has bytes in such a gap, they are erased.
  const auto erase_up_to = [&](uint64_t end) {
    if (covered < std::min(end, old_size)) file.punch(covered, std::min(end, old_size) - covered);
  };
  for (const FileRange& range : ranges) {
    erase_up_to(range.offset);
    if (range.location != RangeLocation::original)
      copy_extent(context.target.options(), *staged, range, file);
    covered = range.end();
  }
  erase_up_to(size);
  file.note_close();
}

}  // namespace canny
