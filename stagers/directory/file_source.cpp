#include "stagers/directory/file_source.hpp"

#include <fcntl.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <iterator>
#include <utility>

#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/scratch/block.hpp"
#include "txn/scratch/segment.hpp"

namespace canny::directory {
namespace {

constexpr uint64_t chunk_size = tuning::local_chunk_size;

uint64_t chunk_start(uint64_t offset) { return offset / chunk_size * chunk_size; }
uint64_t chunk_end(uint64_t offset) { return chunk_start(offset + chunk_size - 1); }

// Each feed has a block of its own, because the shipper tells a range that was replaced during its transfer
// by its block.
class SourceBlock final : public Block {
 public:
  explicit SourceBlock(std::shared_ptr<FileSource> source) : source_(std::move(source)) {}
  void read(uint64_t offset, std::span<char> buffer) const override { source_->read(offset, buffer); }
  [[nodiscard]] bool is_in_job_file() const override { return true; }

 private:
  const std::shared_ptr<FileSource> source_;
};

// Returns the parts that are data in one list and a hole in the other.
std::vector<Extent> differing_parts(const std::vector<Extent>& one, const std::vector<Extent>& other) {
  std::vector<uint64_t> edges;
  for (const std::vector<Extent>* extents : {&one, &other}) {
    for (const Extent extent : *extents) edges.insert(edges.end(), {extent.offset, extent.end()});
  }
  std::ranges::sort(edges);
  std::vector<Extent> parts;
  for (size_t i = 0; i < edges.size(); i += 2) {
    if (edges[i] < edges[i + 1]) parts.push_back({edges[i], edges[i + 1] - edges[i]});
  }
  return parts;
}

// Widens the parts to whole chunks, and joins those that then touch.
std::vector<Extent> as_chunk_runs(std::vector<Extent> parts) {
  std::ranges::sort(parts, {}, &Extent::offset);
  std::vector<Extent> runs;
  for (const Extent part : parts) {
    if (runs.empty() || runs.back().end() < chunk_start(part.offset))
      runs.push_back({chunk_start(part.offset), 0});
    runs.back().length = std::max(runs.back().end(), chunk_end(part.end())) - runs.back().offset;
  }
  return runs;
}

}  // namespace

FileSource::Changes FileSource::find_changes(const File& file, const Attributes& now, Compare compare) const {
  Changes changes;
  if (now.size > page_size || now.blocks == 0) {
    changes.data = file.data_extents({start_, now.size - start_});
  } else if (now.size > start_) {
    changes.data = {{start_, now.size - start_}};
  }
  std::vector<Extent> stale = differing_parts(data_, changes.data);
  MutexLock lock(mutex_);
  // The hash of the last chunk depends on the size.
  const uint64_t common_size = std::min(size_, now.size);
  if (size_ != now.size && common_size % chunk_size != 0) stale.push_back({common_size - 1, 1});
  lock.unlock();
  if (compare == Compare::bytes) mark_changed_chunks(file, stale);
  changes.stale = as_chunk_runs(std::move(stale));
  return changes;
}

// The lock is released after each chunk, so that the file goes on shipping.
void FileSource::mark_changed_chunks(const File& file, std::vector<Extent>& stale) const {
  thread_local std::vector<char> buffer(chunk_size);
  for (uint64_t next = 0;;) {
    MutexLock lock(mutex_);
    const auto found = hashes_.lower_bound(next);
    if (found == hashes_.end()) return;
    const auto [chunk, hash] = *found;
    const Extent extent{chunk * chunk_size, std::min(chunk_size, size_ - chunk * chunk_size)};
    lock.unlock();
    const size_t length = file.read(extent.offset, std::span(buffer).first(extent.length));
    if (length != extent.length || XXH3_64bits(buffer.data(), length) != hash) stale.push_back(extent);
    next = chunk + 1;
  }
}

void FileSource::feed(Changes changes, const Attributes& now, const OpenFile* output) {
  // The hashes are dropped before the ranges are replaced. In the other order, bytes could ship without a
  // hash.
  {
    const MutexLock lock(mutex_);
    for (const Extent run : changes.stale)
      hashes_.erase(hashes_.lower_bound(run.offset / chunk_size),
                    hashes_.lower_bound(run.end() / chunk_size));
    hashes_.erase(hashes_.lower_bound(chunk_end(now.size) / chunk_size), hashes_.end());
    size_ = now.size;
    mode_ = now.mode;
    has_failed_ = false;
  }
  const uint64_t fed_until = data_.empty() ? 0 : data_.back().end();
  data_ = std::move(changes.data);
  if (output == nullptr) return;
  const BlockRef block = std::make_shared<SourceBlock>(shared_from_this());
  auto data = data_.begin();
  for (const Extent run : changes.stale) {
    if (run.offset < fed_until) output->punch(run.offset, std::min(run.end(), fed_until) - run.offset);
    while (data != data_.end() && data->end() <= run.offset) ++data;
    for (auto at = data; at != data_.end() && at->offset < run.end(); ++at) {
      const uint64_t start = std::max(at->offset, run.offset);
      output->assign({start, std::min(at->end(), run.end()) - start}, block);
    }
  }
}

bool FileSource::has_failed() const {
  const MutexLock lock(mutex_);
  return has_failed_;
}

void FileSource::read(uint64_t offset, std::span<char> buffer) {
  const activity::CallRoleScope local(activity::CallRole::local);
  const MutexLock lock(mutex_);
  try {
    const auto [file, attributes] = location_->open(O_RDONLY);
    // The staged copy still has the mode that was fed, and must not get bytes that are meant for fewer
    // readers.
    if (offset + buffer.size() > size_ || !attributes.is_file() || is_less_readable(mode_, attributes.mode))
      throw IoError(ESTALE, "read", location_->path());
    const uint64_t start = chunk_start(offset);
    const uint64_t length = std::min(chunk_end(offset + buffer.size()), size_) - start;
    if (length == buffer.size()) {
      read_chunks(file, start, buffer);
      return;
    }
    const auto chunks = std::make_unique_for_overwrite<char[]>(length);
    read_chunks(file, start, {chunks.get(), length});
    std::copy_n(&chunks[offset - start], buffer.size(), buffer.begin());
  } catch (const IoError& error) {
    has_failed_ = true;
    throw ScratchDamage(error.what());
  }
}

void FileSource::read_chunks(const File& file, uint64_t start, std::span<char> buffer) {
  if (file.read(start, buffer) != buffer.size()) throw IoError(ENODATA, "read", location_->path());
  for (size_t at = 0; at < buffer.size(); at += chunk_size) {
    const uint64_t hash = XXH3_64bits(&buffer[at], std::min(chunk_size, buffer.size() - at));
    if (hashes_.try_emplace((start + at) / chunk_size, hash).first->second != hash)
      throw IoError(ESTALE, "read", location_->path());
  }
}

}  // namespace canny::directory
