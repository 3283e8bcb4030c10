#include "stagers/undo/saved_bytes.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>

#include "txn/base/error.hpp"

namespace canny {
namespace {

void restore_extent(Workspace& workspace, const OpenFile& file, const OpenFile& saved, Extent extent) {
  file.punch(extent.offset, extent.length);
  std::string bytes;
  for (uint64_t at = extent.offset; at < extent.end(); at += bytes.size()) {
    at = saved.seek(at, SEEK_DATA).value_or(extent.end());
    if (at >= extent.end()) break;
    bytes.resize(std::min({mib, extent.end() - at, saved.seek(at, SEEK_HOLE).value_or(extent.end()) - at}));
    if (bytes.empty() || saved.read(at, bytes) != bytes.size())
      throw IoError(EIO, "read", workspace.path_of(saved.id()));
    file.write(at, bytes);
  }
}

}  // namespace

bool can_restore_from(const Patch& patch, const Attributes& published, const Attributes& now) {
  if (!now.is_file()) return false;
  if (patch.is_append) return now.inode_number == published.inode_number && now.size >= patch.old_size;
  uint64_t saved = 0;
  for (const Extent extent : patch.saved) saved += extent.length;
  return saved >= patch.old_size;
}

void restore_saved_bytes(Workspace& workspace, InodeId file, InodeId saved, const Patch& patch) {
  const OpenFile opened = workspace.open(file, Access::write);
  workspace.resize(file, patch.old_size);
  if (saved == no_inode) return;
  const OpenFile source = workspace.open(saved, Access::read);
  for (const Extent extent : patch.saved) restore_extent(workspace, opened, source, extent);
}

}  // namespace canny
