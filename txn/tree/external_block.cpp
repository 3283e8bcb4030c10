#include "txn/tree/external_block.hpp"

#include <cerrno>
#include <mutex>

#include "txn/base/error.hpp"
#include "txn/base/mutex.hpp"

namespace canny {
namespace {

void read_whole(const File& file, uint64_t offset, std::span<char> buffer) {
  if (file.read(offset, buffer) != buffer.size()) throw IoError(ENODATA, "read", "a file that has shrunk");
}

class SourceBlock final : public Block {
 public:
  SourceBlock(SourceFile source, uint64_t data_bytes, OpenTarget& target)
      : source_(std::move(source)), target_(target), unread_(data_bytes) {}

  void read(uint64_t offset, std::span<char> buffer) const override {
    try {
      const Clock::time_point start = Clock::now();
      read_and_check(offset, buffer);
      target_.record_source_read(buffer.size(), since(start));
    } catch (const IoError& error) {
      throw Error(error.kind(), error.what(), error.hint());
    }
  }

 private:
  void read_and_check(uint64_t offset, std::span<char> buffer) const {
    MutexLock lock(mutex_);
    if (!file_) file_ = std::make_shared<const File>(source_.open());
    const std::shared_ptr<const File> file = file_;
    lock.unlock();
    const bool is_whole = file->read(offset, buffer) == buffer.size();
    lock.lock();
    unread_ -= std::min<uint64_t>(unread_, buffer.size());
    if (unread_ > 0 && is_whole) return;
    file_.reset();
    source_.open();  // This throws if the source has changed while it was being read.
    if (!is_whole) read_whole(*file, offset, buffer);
  }

  const SourceFile source_;
  OpenTarget& target_;
  mutable Mutex mutex_;
  mutable std::shared_ptr<const File> file_ GUARDED_BY(mutex_);
  mutable uint64_t unread_ GUARDED_BY(mutex_);
};

class FileBlock final : public Block {
 public:
  explicit FileBlock(std::shared_ptr<const File> file) : file_(std::move(file)) {}
  void read(uint64_t offset, std::span<char> buffer) const override { read_whole(*file_, offset, buffer); }

 private:
  const std::shared_ptr<const File> file_;
};

std::vector<FileRange> ranges_over(const std::vector<Extent>& extents, const BlockRef& block) {
  std::vector<FileRange> ranges;
  ranges.reserve(extents.size());
  for (const Extent extent : extents) ranges.push_back({extent, RangeLocation::local, block, extent.offset});
  return ranges;
}

}  // namespace

std::vector<FileRange> external_ranges(SourceFile source, OpenTarget& target) {
  const Extent whole{0, source.size};
  const std::vector<Extent> extents =
      source.may_have_holes ? source.open().data_extents(whole) : std::vector{whole};
  uint64_t data_bytes = 0;
  for (const Extent extent : extents) data_bytes += extent.length;
  return ranges_over(extents, std::make_shared<SourceBlock>(std::move(source), data_bytes, target));
}

std::vector<FileRange> external_ranges(const std::shared_ptr<const File>& file, Extent extent) {
  return ranges_over(file->data_extents(extent), std::make_shared<FileBlock>(file));
}

FileRange external_range(const std::shared_ptr<const File>& file, Extent extent) {
  return {extent, RangeLocation::local, std::make_shared<FileBlock>(file), extent.offset};
}

}  // namespace canny
