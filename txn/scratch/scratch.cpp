#include "txn/scratch/scratch.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t memory_allowance = 32 * mib;
// Shipped data is kept for rereading, but not at any price where scratch counts as the job's memory.
constexpr uint64_t most_kept_in_memory = 256 * mib;

uint64_t round_up(uint64_t length, uint64_t unit) { return (length + unit - 1) / unit * unit; }

// Each chunk of this size has a checksum, so that a small read need not check a large block. It is part of
// the snapshot's format.
constexpr uint64_t chunk_size = 16 * kib;

std::vector<uint64_t> checksums_of(std::string_view bytes) {
  std::vector<uint64_t> checksums;
  checksums.reserve(round_up(bytes.size(), chunk_size) / chunk_size);
  for (size_t at = 0; at < bytes.size(); at += chunk_size)
    checksums.push_back(XXH3_64bits(&bytes[at], std::min(chunk_size, bytes.size() - at)));
  return checksums;
}

}  // namespace

class Scratch::DiskBlock final : public Block {
 public:
  // A block that release 0.1.0 kept has no checksums.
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
    if (checksums_.empty()) return segment_.read(offset_ + offset, buffer);
    const auto [start, end] = chunks_around(offset, buffer.size());
    if (end - start == buffer.size()) return read_chunks(start, buffer);
    const auto whole = std::make_unique_for_overwrite<char[]>(end - start);
    read_chunks(start, {whole.get(), end - start});
    std::copy_n(&whole[offset - start], buffer.size(), buffer.begin());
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
  [[nodiscard]] std::pair<uint64_t, uint64_t> chunks_around(uint64_t offset, uint64_t length) const {
    return {offset / chunk_size * chunk_size, std::min(round_up(offset + length, chunk_size), length_)};
  }

  // A file that is emptied and written again reads as zeros where it was cut, with no error.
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

class Scratch::MemoryBlock final : public Block {
 public:
  MemoryBlock(Scratch& scratch, std::string_view bytes) : scratch_(scratch), bytes_(bytes) {}
  ~MemoryBlock() override {
    const std::lock_guard lock(scratch_.mutex_);
    scratch_.memory_bytes_ -= bytes_.size();
  }

  void read(uint64_t offset, std::span<char> buffer) const override {
    bytes_.copy(buffer.data(), buffer.size(), offset);
  }
  [[nodiscard]] std::optional<Address> address(uint64_t offset, uint64_t length) const override {
    return Address{.length = length, .bytes = bytes_.substr(offset, length)};
  }

 private:
  Scratch& scratch_;
  const std::string bytes_;
};

Scratch::Scratch(Path directory, std::optional<uint64_t> limit, Start start)
    : path_(std::move(directory)),
      limit_(limit.value_or(UINT64_MAX)),
      parent_(::open(path_.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)),
      keep_(start == Start::resume) {
  const std::string name = path_.filename().native();
  if (parent_ && (start == Start::resume || ::mkdirat(parent_.get(), name.c_str(), S_IRWXU) == 0)) {
    directory_.reset(::openat(parent_.get(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  }
  if (!directory_) {
    throw IoError(errno, "use the scratch directory", path_.parent_path().native(),
                  "name a local disk with --scratch DIR");
  }
  struct statfs status {};
  if (::fstatfs(directory_.get(), &status) == 0) {
    is_in_memory_ = status.f_type == TMPFS_MAGIC || status.f_type == RAMFS_MAGIC;
    if (start == Start::create) block_size_ = std::clamp<uint64_t>(status.f_bsize, 4 * kib, 64 * kib);
  }
  measure_free_space();
}

Scratch::~Scratch() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    wake_.notify_all();
  }
  if (reclaimer_.joinable()) reclaimer_.join();
  if (keep_) return;
  for (const std::string& name : file_names()) ::unlinkat(directory_.get(), name.c_str(), 0);
  segments_.clear();
  remove_if_empty();
}

// A cleaner of temporary files takes an empty directory for an abandoned one.
void Scratch::restore_directory() {
  struct stat status {};
  if (::fstat(directory_.get(), &status) == 0 && status.st_nlink > 0) return;
  ::mkdir(path_.parent_path().c_str(), S_IRWXU);
  const Descriptor parent(::open(path_.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  Descriptor made;
  if (parent && ::mkdirat(parent.get(), path_.filename().c_str(), S_IRWXU) == 0)
    made.reset(
        ::openat(parent.get(), path_.filename().c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!made) {
    throw Error(Failure::io,
                fmt::format("something has deleted the scratch directory {}, and it cannot be made again: {}",
                            escape(path_.native()), describe_errno(errno)));
  }
  // Other threads may be using the numbers of these two.
  ::dup3(parent.get(), parent_.get(), O_CLOEXEC);
  ::dup3(made.get(), directory_.get(), O_CLOEXEC);
}

bool Scratch::has_segment(uint64_t number) const {
  const std::lock_guard lock(mutex_);
  return segments_.at(number).segment->has_name();
}

void Scratch::remove_if_empty() { ::unlinkat(parent_.get(), path_.filename().c_str(), AT_REMOVEDIR); }

std::vector<std::string> Scratch::file_names() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  names.reserve(segments_.size());
  for (const auto& [number, segment_state] : segments_) {
    if (segment_state.segment->has_name()) names.push_back(segment_state.segment->file_name());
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
  // The job has other uses for this disk, and so have its neighbours.
  const auto unit = static_cast<uint64_t>(status.f_frsize);
  const uint64_t reserve = std::min(status.f_blocks * unit / 10, 1 * gib);
  const uint64_t available = usage_.bytes + status.f_bavail * unit;
  capacity_ = std::min(limit_, available - std::min(reserve, available / 2));
}

std::shared_ptr<Scratch::DiskBlock> Scratch::allocate(uint64_t length, std::vector<uint64_t> checksums) {
  const uint64_t room = round_up(length, block_size_);
  const std::lock_guard lock(mutex_);
  if (since(measured_at_) > 50ms) measure_free_space();
  if (usage_.bytes + room > capacity_) return nullptr;

  const uint64_t segment_size = std::clamp(capacity_ / 16, 256 * kib, 64 * gib);
  if (!segments_.contains(current_) || segments_[current_].end >= segment_size) {
    restore_directory();
    auto segment = std::make_shared<Segment>(directory_.get(), current_ + 1);
    if (!reclaimer_.joinable()) {
      can_punch_ = segment->punching_frees_space();
      log::debug("scratch has room for {} bytes; punching {} space", capacity_,
                 can_punch_ ? "frees" : "does not free");
      reclaimer_ = start_thread([this] { reclaim_in_background(); });
    }
    segments_[++current_].segment = std::move(segment);
  }
  SegmentState& segment_state = segments_[current_];
  segment_state.live += room;
  segment_state.allocated += room;
  live_ += room;
  usage_.bytes += room;
  usage_.peak = std::max(usage_.peak, usage_.bytes);
  return std::make_shared<DiskBlock>(*this, *segment_state.segment,
                                     std::exchange(segment_state.end, segment_state.end + room), length,
                                     std::move(checksums));
}

BlockRef Scratch::store(std::string_view bytes) {
  try {
    auto block = allocate(bytes.size(), checksums_of(bytes));
    if (!block || block->write(bytes)) return block;
  } catch (const IoError& error) {
    if (!error.is_out_of_space()) throw;
  }
  // Somebody else took the room, or a quota that statfs does not show is used up.
  const std::lock_guard lock(mutex_);
  capacity_ = live_;
  measured_at_ = Clock::now();
  return nullptr;
}

BlockRef Scratch::store_in_memory(std::string_view bytes) {
  {
    const std::lock_guard lock(mutex_);
    if (memory_bytes_ + bytes.size() > memory_allowance) return nullptr;
    memory_bytes_ += bytes.size();
  }
  return std::make_shared<MemoryBlock>(*this, bytes);
}

BlockRef Scratch::restore(const Block::Address& address) {
  const std::lock_guard lock(mutex_);
  if (address.segment == 0) {
    memory_bytes_ += address.bytes.size();
    return std::make_shared<MemoryBlock>(*this, address.bytes);
  }
  SegmentState& segment_state = segments_[address.segment];
  if (!segment_state.segment)
    segment_state.segment = std::make_shared<Segment>(directory_.get(), address.segment);
  const uint64_t length = address.bytes_before + address.length + address.bytes_after;
  if (!address.checksums.empty() && address.checksums.size() != round_up(length, chunk_size) / chunk_size)
    throw Error(Failure::bad_data, "a record makes no sense");
  return std::make_shared<DiskBlock>(*this, *segment_state.segment, address.offset - address.bytes_before,
                                     length, address.checksums);
}

void Scratch::release(uint64_t segment, uint64_t offset, uint64_t length) {
  const uint64_t room = round_up(length, block_size_);
  const std::lock_guard lock(mutex_);
  if (keep_) return;
  SegmentState& segment_state = segments_.at(segment);
  segment_state.live -= room;
  live_ -= room;
  if (can_punch_) segment_state.dead.emplace_back(offset, room);
  released_ += room;
  if (released_ == room || released_ >= capacity_ / 16) wake_.notify_all();
}

void Scratch::reclaim_in_background() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    wake_.wait(lock, [&] { return stopping_ || released_ > 0; });
    // Waiting lets neighbouring blocks die too, so that one call frees them all.
    if (wake_.wait_for(lock, 200ms, [&] { return stopping_ || released_ >= capacity_ / 16; }) && stopping_)
      return;
    lock.unlock();
    reclaim();
    lock.lock();
  }
}

bool Scratch::reclaim() {
  const std::lock_guard one_at_a_time(reclaim_mutex_);
  std::unique_lock lock(mutex_);
  if (std::exchange(released_, 0) == 0) return false;
  std::vector<uint64_t> numbers;
  for (const auto& [number, segment_state] : segments_) numbers.push_back(number);
  for (const uint64_t number : numbers) {
    const uint64_t freed = keep_ ? 0 : reclaim_from(number, lock);
    usage_.bytes -= freed;
    usage_.reclaimed += freed;
  }
  return true;
}

uint64_t Scratch::reclaim_from(uint64_t number, std::unique_lock<std::mutex>& lock) {
  SegmentState& segment_state = segments_.at(number);
  if (segment_state.live == 0) {
    SegmentState emptied = std::move(segments_.extract(number).mapped());
    lock.unlock();
    ::unlinkat(directory_.get(), emptied.segment->file_name().c_str(), 0);
    emptied.segment.reset();
    lock.lock();
    return emptied.allocated;
  }

  auto dead = std::exchange(segment_state.dead, {});
  lock.unlock();
  std::sort(dead.begin(), dead.end());
  uint64_t freed = 0;
  for (auto next = dead.begin(); next != dead.end();) {
    auto [offset, length] = *next;
    for (++next; next != dead.end() && next->first == offset + length; ++next) length += next->second;
    if (segment_state.segment->punch(offset, length)) freed += length;
  }
  lock.lock();
  segment_state.allocated -= freed;
  return freed;
}

uint64_t Scratch::excess() const {
  const std::lock_guard lock(mutex_);
  const uint64_t wanted = is_in_memory_ ? std::min(capacity_ / 2, most_kept_in_memory) : capacity_ / 2;
  return live_ - std::min(live_, wanted);
}

uint64_t Scratch::capacity() const {
  const std::lock_guard lock(mutex_);
  return capacity_;
}

ScratchUsage Scratch::usage() const {
  const std::lock_guard lock(mutex_);
  return usage_;
}

Block::Address Scratch::keep_copy(std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  if (copies_ == 0 || !segments_.at(copies_).segment->has_name()) {
    copies_ = current_ = std::max(current_, segments_.empty() ? 0 : segments_.rbegin()->first) + 1;
    segments_[copies_] = {.segment = std::make_shared<Segment>(directory_.get(), copies_), .live = 1};
  }
  SegmentState& segment_state = segments_.at(copies_);
  if (!segment_state.segment->write(segment_state.end, bytes))
    throw IoError(ENOSPC, "write to", path_.native());
  return {copies_,
          std::exchange(segment_state.end, segment_state.end + bytes.size()),
          bytes.size(),
          {},
          checksums_of(bytes)};
}

bool Scratch::is_kept() const {
  const std::lock_guard lock(mutex_);
  return keep_;
}

void Scratch::stop_keeping() {
  const std::scoped_lock lock(reclaim_mutex_, mutex_);
  keep_ = false;
}

void Scratch::keep() {
  const std::scoped_lock lock(reclaim_mutex_, mutex_);
  keep_ = true;
}

}  // namespace canny
