#include "job/inputs/limited_sink.hpp"

#include <fmt/core.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cerrno>

#include "job/text/format.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/scratch/scratch.hpp"

namespace canny {

// The job's output needs scratch too, so the copies leave the same reserve free as a transaction does.
LimitedSink::LimitedSink(Workspace& workspace, Path scratch, std::optional<uint64_t> limit)
    : WorkspaceSink(workspace), scratch_(std::move(scratch)) {
  struct statvfs disk {};
  if (::statvfs(scratch_.c_str(), &disk) != 0) throw IoError(errno, "look at", scratch_.native());
  block_size_ = std::min<uint64_t>(disk.f_frsize, tuning::min_scratch_alignment);
  const auto unit = static_cast<uint64_t>(disk.f_frsize);
  // ramfs, and a tmpfs without a limit, report no size.
  const uint64_t usable =
      disk.f_blocks == 0 ? UINT64_MAX : usable_scratch_bytes(disk.f_blocks * unit, disk.f_bavail * unit);
  room_ = std::min(usable, limit.value_or(UINT64_MAX));
  is_room_the_limit_ = room_ < usable;
}

void LimitedSink::require_room() const {
  if (needed_ <= room_) return;
  const std::string need = is_unpacking_ ? "more" : "about " + format_size(needed_);
  throw Error(ErrorKind::io,
              fmt::format("scratch {} is too small to stage in: {} {}, and the inputs need {}",
                          escape(scratch_.native()), is_room_the_limit_ ? "its limit is" : "it has room for",
                          format_size(room_), need),
              is_room_the_limit_ ? "raise --scratch-limit, or stage in less"
                                 : "name a larger local disk with --scratch DIR, or stage in less");
}

InodeInfo LimitedSink::make(InodeId directory, std::string_view name, const NewInode& what) {
  if (S_ISDIR(what.mode)) needed_ += block_size_;
  return WorkspaceSink::make(directory, name, what);
}

// On average, half of a file's last block is unused.
NewFile LimitedSink::create(InodeId directory, std::string_view name, const NewInode& what) {
  needed_ += block_size_ / 2;
  return WorkspaceSink::create(directory, name, what);
}

void LimitedSink::write(const NewFile& file, uint64_t offset, std::string_view bytes) {
  is_unpacking_ = true;
  needed_ += bytes.size();
  require_room();
  WorkspaceSink::write(file, offset, bytes);
}

// A copy keeps its holes. Finding their size costs a round trip, so it is done only where it may decide.
void LimitedSink::fill_from(const NewFile& file, SourceFile source) {
  const bool may_fit_with_holes =
      source.may_have_holes && needed_ <= room_ && source.size > (room_ - needed_) / 2;
  needed_ += may_fit_with_holes ? source.open().metadata().stat().blocks * S_BLKSIZE : source.size;
  if (needed_ <= room_) WorkspaceSink::fill_from(file, std::move(source));
}

}  // namespace canny
