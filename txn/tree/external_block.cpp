#include "txn/tree/external_block.hpp"

#include <cerrno>
#include <mutex>

#include "txn/base/error.hpp"

namespace canny {
namespace {

void read_whole(const File& file, uint64_t offset, std::span<char> buffer) {
  if (file.read(offset, buffer) != buffer.size()) throw IoError(ENODATA, "read", "a file that has shrunk");
}

std::shared_ptr<const File> open_source(const SourceFile& source) {
  return std::make_shared<File>(Storage::real(), source.open().release(), "a source file");
}

class SourceBlock final : public Block {
 public:
  SourceBlock(SourceFile source, uint64_t data_bytes) : source_(std::move(source)), unread_(data_bytes) {}

  void read(uint64_t offset, std::span<char> buffer) const override {
    try {
      std::unique_lock lock(mutex_);
      const std::shared_ptr<const File> file = file_ ? file_ : file_ = open_source(source_);
      lock.unlock();
      const bool is_whole = file->read(offset, buffer) == buffer.size();
      lock.lock();
      unread_ -= std::min<uint64_t>(unread_, buffer.size());
      if (unread_ > 0 && is_whole) return;
      file_.reset();
      source_.open();
      if (!is_whole) read_whole(*file, offset, buffer);
    } catch (const IoError& error) {
      throw Error(error.failure(), error.what(), error.hint());
    }
  }

 private:
  const SourceFile source_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const File> file_;
  mutable uint64_t unread_;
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

std::vector<FileRange> external_ranges(SourceFile source) {
  const Extent whole{0, source.size};
  const std::vector<Extent> extents =
      source.may_have_holes ? open_source(source)->data_within(whole) : std::vector{whole};
  uint64_t data_bytes = 0;
  for (const Extent extent : extents) data_bytes += extent.length;
  return ranges_over(extents, std::make_shared<SourceBlock>(std::move(source), data_bytes));
}

std::vector<FileRange> external_ranges(const std::shared_ptr<const File>& file, Extent extent) {
  return ranges_over(file->data_within(extent), std::make_shared<FileBlock>(file));
}

FileRange external_range(const std::shared_ptr<const File>& file, Extent extent) {
  return {extent, RangeLocation::local, std::make_shared<FileBlock>(file), extent.offset};
}

}  // namespace canny
