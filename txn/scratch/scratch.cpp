#include "txn/scratch/scratch.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/scratch/scratch_lock.hpp"

namespace canny {
namespace {

uint64_t round_up(uint64_t length, uint64_t unit) { return (length + unit - 1) / unit * unit; }

// Each chunk of this size has its own checksum, so that a small read need not verify a whole large block. The
// size is fixed by the format of the snapshot; see doc/manifest.md.
constexpr uint64_t chunk_size = 16 * kib;

std::vector<uint64_t> checksums_of(std::string_view bytes) {
  std::vector<uint64_t> checksums;
  checksums.reserve(round_up(bytes.size(), chunk_size) / chunk_size);
  for (size_t offset = 0; offset < bytes.size(); offset += chunk_size)
    checksums.push_back(XXH3_64bits(&bytes[offset], std::min(chunk_size, bytes.size() - offset)));
  return checksums;
}

// Punches one hole for each run of adjacent ranges. A range is an offset and a length. Returns the bytes
// freed.
uint64_t punch_holes(const Segment& segment, std::vector<std::pair<uint64_t, uint64_t>> ranges) {
  std::sort(ranges.begin(), ranges.end());
  uint64_t freed = 0;
  for (auto next = ranges.begin(); next != ranges.end();) {
    auto [offset, length] = *next;
    for (++next; next != ranges.end() && next->first == offset + length; ++next) length += next->second;
    if (segment.punch_hole(offset, length)) freed += length;
  }
  return freed;
}

}  // namespace

// Holds a range of a segment, and verifies the checksums on each read.
class Scratch::DiskBlock final : public Block {
 public:
  // `checksums` is empty for a block that canny 0.1.0 saved. Such a block is read without verification.
  DiskBlock(Scratch& scratch, const Segment& segment, uint64_t offset, uint64_t length,
            std::vector<uint64_t> checksums)
      : scratch_(scratch),
        segment_(segment),
        offset_(offset),
        length_(length),
        checksums_(std::move(checksums)) {}
  ~DiskBlock() override { scratch_.release(segment_.number(), offset_, length_); }

  [[nodiscard]] bool write(std::string_view bytes) const { return segment_.write(offset_, bytes); }
  void read(uint64_t offset, std::span<char> buffer) const override {
    if (checksums_.empty()) {
      segment_.read(offset_ + offset, buffer);
      return;
    }
    const auto [start, end] = chunks_around(offset, buffer.size());
    if (end - start == buffer.size()) {
      read_chunks(start, buffer);
      return;
    }
    const auto chunks = std::make_unique_for_overwrite<char[]>(end - start);
    read_chunks(start, {chunks.get(), end - start});
    std::copy_n(&chunks[offset - start], buffer.size(), buffer.begin());
  }
  [[nodiscard]] std::optional<Address> address(uint64_t offset, uint64_t length) const override {
    Address address{segment_.number(), offset_ + offset, length};
    if (checksums_.empty()) return address;
    const auto [start, end] = chunks_around(offset, length);
    address.checksums.assign(checksums_.begin() + start / chunk_size,
                             checksums_.begin() + round_up(end, chunk_size) / chunk_size);
    address.bytes_before = offset - start;
    address.bytes_after = end - (offset + length);
    return address;
  }

 private:
  // Returns the start and the end of the whole chunks that contain the range.
  [[nodiscard]] std::pair<uint64_t, uint64_t> chunks_around(uint64_t offset, uint64_t length) const {
    return {offset / chunk_size * chunk_size, std::min(round_up(offset + length, chunk_size), length_)};
  }

  // A successful read does not prove that the data is intact. If something truncates the segment and canny
  // then appends to it, the lost range reads as zeros without an error.
  void read_chunks(uint64_t start, std::span<char> buffer) const {
    segment_.read(offset_ + start, buffer);
    const std::vector<uint64_t> found = checksums_of({buffer.data(), buffer.size()});
    if (!std::equal(found.begin(), found.end(), checksums_.begin() + start / chunk_size))
      throw ScratchDamage("something has changed the bytes that canny wrote there");
  }

  Scratch& scratch_;
  const Segment& segment_;
  const uint64_t offset_;
  const uint64_t length_;
  const std::vector<uint64_t> checksums_;
};

// Holds bytes in this process's memory. Its creator adds their size to `memory_bytes_`.
class Scratch::MemoryBlock final : public Block {
 public:
  MemoryBlock(Scratch& scratch, std::string bytes, Budget budget)
      : scratch_(scratch), budget_(budget), bytes_(std::move(bytes)) {}
  ~MemoryBlock() override {
    const MutexLock lock(scratch_.mutex_);
    scratch_.memory_bytes_[budget_] -= bytes_.size();
    std::vector<std::string>& spare = scratch_.spare_buffers_;
    if (bytes_.size() == tuning::max_scratch_block && spare.size() < spare.capacity())
      spare.push_back(std::move(bytes_));
  }

  void read(uint64_t offset, std::span<char> buffer) const override {
    bytes_.copy(buffer.data(), buffer.size(), offset);
  }
  [[nodiscard]] std::string_view bytes_in_memory() const override { return bytes_; }
  [[nodiscard]] std::optional<Address> address(uint64_t offset, uint64_t length) const override {
    return Address{.length = length, .bytes = bytes_.substr(offset, length)};
  }

 private:
  Scratch& scratch_;
  const Budget budget_;
  std::string bytes_;
};

Scratch::Scratch(Path directory, std::optional<uint64_t> limit, Start start)
    : path_(std::move(directory)),
      limit_(limit.value_or(UINT64_MAX)),
      parent_(::open(path_.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)),
      is_preserved_(start == Start::resume) {
  const std::string name = path_.filename().native();
  if (parent_ && (start == Start::resume || ::mkdirat(parent_.get(), name.c_str(), S_IRWXU) == 0)) {
    directory_.reset(::openat(parent_.get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  }
  if (!directory_) {
    throw IoError(errno, "use the scratch directory", path_.parent_path().native(),
                  "name a local disk with --scratch DIR");
  }
  if (start == Start::create) lock_scratch_directory(directory_.get());
  struct statfs status {};
  if (::fstatfs(directory_.get(), &status) == 0) {
    is_in_memory_ = status.f_type == TMPFS_MAGIC || status.f_type == RAMFS_MAGIC;
    if (start == Start::create)
      alignment_ =
          std::clamp<uint64_t>(status.f_bsize, tuning::min_scratch_alignment, tuning::max_scratch_alignment);
  }
  const MutexLock lock(mutex_);
  measure_free_space();
}

Scratch::~Scratch() {
  {
    const MutexLock lock(mutex_);
    is_stopping_ = true;
    wake_reclaimer_.notify_all();
  }
  if (reclaimer_.joinable()) reclaimer_.join();
  if (is_preserved_) return;
  for (const std::string& name : file_names()) ::unlinkat(directory_.get(), name.c_str(), 0);
  segments_.clear();
  remove_if_empty();
}

// A program that cleans up temporary files may delete the directory while it is empty.
void Scratch::restore_directory() {
  struct stat status {};
  if (::fstat(directory_.get(), &status) == 0 && status.st_nlink > 0) return;
  ::mkdir(path_.parent_path().c_str(), S_IRWXU);
  const Descriptor parent(::open(path_.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  Descriptor created;
  if (parent && ::mkdirat(parent.get(), path_.filename().c_str(), S_IRWXU) == 0)
    created.reset(
        ::openat(parent.get(), path_.filename().c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!created) {
    throw Error(ErrorKind::io,
                fmt::format("something has deleted the scratch directory {}, and it cannot be made again: {}",
                            escape(path_.native()), describe_errno(errno)));
  }
  lock_scratch_directory(created.get());
  // Other threads may be using the two descriptors, so dup3 replaces them without changing their numbers.
  ::dup3(parent.get(), parent_.get(), O_CLOEXEC);
  ::dup3(created.get(), directory_.get(), O_CLOEXEC);
}

bool Scratch::is_segment_linked(uint64_t number) const {
  const MutexLock lock(mutex_);
  return segments_.at(number).segment->is_linked();
}

void Scratch::remove_if_empty() { ::unlinkat(parent_.get(), path_.filename().c_str(), AT_REMOVEDIR); }

std::vector<std::string> Scratch::file_names() const {
  const MutexLock lock(mutex_);
  std::vector<std::string> names;
  names.reserve(segments_.size());
  for (const auto& [number, state] : segments_) {
    if (state.segment->is_linked()) names.push_back(state.segment->file_name());
  }
  return names;
}

void Scratch::measure_free_space() {
  measured_at_ = Clock::now();
  struct statfs status {};
  if (::fstatfs(directory_.get(), &status) != 0 || status.f_blocks == 0) {
    capacity_ = limit_;
    return;
  }
  const auto unit = static_cast<uint64_t>(status.f_frsize);
  capacity_ =
      std::min(limit_, usable_scratch_bytes(status.f_blocks * unit, usage_.bytes + status.f_bavail * unit));
}

uint64_t usable_scratch_bytes(uint64_t disk_size, uint64_t available) {
  return available - std::min({disk_size / tuning::scratch_reserve_disk_divisor, tuning::max_scratch_reserve,
                               available / tuning::scratch_reserve_available_divisor});
}

void Scratch::start_segment() {
  restore_directory();
  auto segment = std::make_shared<Segment>(directory_.get(), current_segment_ + 1);
  if (!reclaimer_.joinable()) {
    can_punch_ = segment->punching_frees_space();
    log::debug("scratch has room for {} bytes; punching {} space", capacity_,
               can_punch_ ? "frees" : "does not free");
    reclaimer_ = start_thread([this] { reclaim_in_background(); });
  }
  ++current_segment_;
  segments_[current_segment_].segment = std::move(segment);
}

std::shared_ptr<Scratch::DiskBlock> Scratch::allocate(uint64_t length, std::vector<uint64_t> checksums) {
  const uint64_t aligned_length = round_up(length, alignment_);
  const MutexLock lock(mutex_);
  if (since(measured_at_) > tuning::scratch_free_space_interval) measure_free_space();
  if (usage_.bytes + aligned_length > capacity_) return nullptr;

  const uint64_t segment_size =
      std::clamp(capacity_ / tuning::scratch_segment_size_divisor, tuning::min_scratch_segment_size,
                 tuning::max_scratch_segment_size);
  if (!segments_.contains(current_segment_) || segments_[current_segment_].end >= segment_size)
    start_segment();

  SegmentState& state = segments_[current_segment_];
  const uint64_t offset = state.end;
  state.end += aligned_length;
  state.live_bytes += aligned_length;
  state.allocated_bytes += aligned_length;
  live_bytes_ += aligned_length;
  usage_.bytes += aligned_length;
  usage_.peak = std::max(usage_.peak, usage_.bytes);
  return std::make_shared<DiskBlock>(*this, *state.segment, offset, length, std::move(checksums));
}

BlockRef Scratch::store(std::string_view bytes) {
  try {
    auto block = allocate(bytes.size(), checksums_of(bytes));
    if (!block || block->write(bytes)) return block;
  } catch (const IoError& error) {
    if (!error.is_out_of_space()) throw;
  }
  // Another program has taken the space, or a quota that statfs does not show is full. So assume that scratch
  // is full until the next measurement.
  const MutexLock lock(mutex_);
  capacity_ = live_bytes_;
  measured_at_ = Clock::now();
  return nullptr;
}

BlockRef Scratch::store_in_memory(std::string_view bytes, Budget budget) {
  std::string buffer;
  {
    const MutexLock lock(mutex_);
    if (memory_bytes_[budget] + bytes.size() > tuning::max_memory_block_bytes) return nullptr;
    spare_buffers_.reserve(tuning::max_memory_block_bytes / tuning::max_scratch_block);
    memory_bytes_[budget] += bytes.size();
    if (bytes.size() == tuning::max_scratch_block && !spare_buffers_.empty()) {
      buffer = std::move(spare_buffers_.back());
      spare_buffers_.pop_back();
    }
  }
  buffer = bytes;
  return std::make_shared<MemoryBlock>(*this, std::move(buffer), budget);
}

BlockRef Scratch::restore(const Block::Address& address) {
  const MutexLock lock(mutex_);
  if (address.segment == 0) {
    memory_bytes_[Budget::general] += address.bytes.size();
    return std::make_shared<MemoryBlock>(*this, address.bytes, Budget::general);
  }
  SegmentState& state = segments_[address.segment];
  if (!state.segment) state.segment = std::make_shared<Segment>(directory_.get(), address.segment);
  const uint64_t length = address.bytes_before + address.length + address.bytes_after;
  if (!address.checksums.empty() && address.checksums.size() != round_up(length, chunk_size) / chunk_size)
    throw Error(ErrorKind::bad_data, "a record makes no sense");
  return std::make_shared<DiskBlock>(*this, *state.segment, address.offset - address.bytes_before, length,
                                     address.checksums);
}

void Scratch::release(uint64_t segment, uint64_t offset, uint64_t length) {
  const uint64_t aligned_length = round_up(length, alignment_);
  const MutexLock lock(mutex_);
  if (is_preserved_) return;
  SegmentState& state = segments_.at(segment);
  state.live_bytes -= aligned_length;
  live_bytes_ -= aligned_length;
  if (can_punch_) state.released.emplace_back(offset, aligned_length);
  released_bytes_ += aligned_length;
  const bool is_first_since_reclaim = released_bytes_ == aligned_length;
  if (is_first_since_reclaim || is_reclaim_urgent()) wake_reclaimer_.notify_all();
}

bool Scratch::is_reclaim_urgent() const {
  return released_bytes_ >= capacity_ / tuning::scratch_reclaim_threshold_divisor;
}

void Scratch::reclaim_in_background() {
  MutexLock lock(mutex_);
  while (!is_stopping_) {
    wake_reclaimer_.wait(lock, [&]() REQUIRES(mutex_) { return is_stopping_ || released_bytes_ > 0; });
    // Adjacent blocks may be released during this delay, and one call can then free all of them.
    wake_reclaimer_.wait_for(lock, tuning::scratch_reclaim_delay,
                             [&]() REQUIRES(mutex_) { return is_stopping_ || is_reclaim_urgent(); });
    if (is_stopping_) return;
    lock.unlock();
    reclaim();
    lock.lock();
  }
}

bool Scratch::reclaim() {
  const MutexLock reclaim_lock(reclaim_mutex_);
  const MutexLock lock(mutex_);
  if (released_bytes_ == 0) return false;
  released_bytes_ = 0;
  // The numbers are copied, because `segments_` changes during the loop.
  std::vector<uint64_t> numbers;
  for (const auto& [number, state] : segments_) numbers.push_back(number);
  for (const uint64_t number : numbers) {
    const uint64_t freed = is_preserved_ ? 0 : reclaim_segment(number);
    usage_.bytes -= freed;
    usage_.reclaimed += freed;
  }
  return true;
}

uint64_t Scratch::reclaim_segment(uint64_t number) {
  SegmentState& state = segments_.at(number);
  if (state.live_bytes == 0) {
    SegmentState emptied = std::move(segments_.extract(number).mapped());
    const MutexUnlock unlock(mutex_);
    ::unlinkat(directory_.get(), emptied.segment->file_name().c_str(), 0);
    emptied.segment.reset();
    return emptied.allocated_bytes;
  }

  auto released = std::exchange(state.released, {});
  uint64_t freed = 0;
  {
    // `state` stays valid, because only the holder of `reclaim_mutex_` removes segments.
    const MutexUnlock unlock(mutex_);
    freed = punch_holes(*state.segment, std::move(released));
  }
  state.allocated_bytes -= freed;
  return freed;
}

uint64_t Scratch::bytes_to_evict() const {
  const MutexLock lock(mutex_);
  uint64_t threshold = capacity_ / tuning::scratch_eviction_divisor;
  if (is_in_memory_) threshold = std::min(threshold, tuning::max_tmpfs_eviction_threshold);
  return live_bytes_ - std::min(live_bytes_, threshold);
}

uint64_t Scratch::capacity() const {
  const MutexLock lock(mutex_);
  return capacity_;
}

ScratchUsage Scratch::usage() const {
  const MutexLock lock(mutex_);
  return usage_;
}

Block::Address Scratch::save_copy(std::string_view bytes) {
  const MutexLock lock(mutex_);
  if (saved_segment_ == 0 || !segments_.at(saved_segment_).segment->is_linked()) {
    const uint64_t highest_number = segments_.empty() ? 0 : segments_.rbegin()->first;
    current_segment_ = std::max(current_segment_, highest_number) + 1;
    saved_segment_ = current_segment_;
    // The segment counts one live byte that is never released, so that the reclaimer never deletes it.
    segments_[saved_segment_] = {.segment = std::make_shared<Segment>(directory_.get(), saved_segment_),
                                 .live_bytes = 1};
  }
  SegmentState& state = segments_.at(saved_segment_);
  const uint64_t offset = state.end;
  if (!state.segment->write(offset, bytes)) throw IoError(ENOSPC, "write to", path_.native());
  state.end += bytes.size();
  return {
      .segment = saved_segment_, .offset = offset, .length = bytes.size(), .checksums = checksums_of(bytes)};
}

bool Scratch::is_preserved() const {
  const MutexLock lock(mutex_);
  return is_preserved_;
}

void Scratch::stop_preserving() {
  const MutexLock reclaim_lock(reclaim_mutex_);
  const MutexLock lock(mutex_);
  is_preserved_ = false;
}

// Taking `reclaim_mutex_` waits for a reclaim that is in progress, so nothing is freed after this function
// returns.
void Scratch::preserve() {
  const MutexLock reclaim_lock(reclaim_mutex_);
  const MutexLock lock(mutex_);
  is_preserved_ = true;
}

}  // namespace canny
