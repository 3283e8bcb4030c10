#include "txn/s3/staging/data_objects.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <charconv>

#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"

namespace canny::s3 {
namespace {

// An object's number has the generation above this many bits of a counter.
constexpr unsigned data_counter_bits = 40;

}  // namespace

void DataObjects::begin_generation(uint64_t generation) {
  last_id_ = std::max(last_id_.load(), generation << data_counter_bits);
}

std::string DataObjects::key_of(DataId object) const { return fmt::format("{}{:x}", key_prefix(), object); }

DataExtent DataObjects::write_chunk(std::string_view bytes) {
  const DataId id = new_id();
  bucket_.put(key_of(id), bytes);
  const MutexLock lock(mutex_);
  chunk_sizes_[id] = bytes.size();
  return {{0, bytes.size()}, id};
}

void DataObjects::close_open_bundle() {
  if (open_) unsent_.push_back(std::exchange(open_, nullptr));
}

DataExtent DataObjects::append(std::string_view bytes) {
  const MutexLock lock(mutex_);
  if (open_ && open_->bytes->size() + bytes.size() > tuning::object_block_size) close_open_bundle();
  if (!open_) {
    open_ = std::make_shared<Bundle>();
    open_->id = new_id();
    open_->bytes->reserve(tuning::object_block_size);
  }
  const DataExtent extent{{0, bytes.size()}, open_->id, open_->bytes->size()};
  *open_->bytes += bytes;
  return extent;
}

DataId DataObjects::close_bundle() {
  const MutexLock lock(mutex_);
  if (open_) open_->bytes->shrink_to_fit();
  close_open_bundle();
  return last_id_ + 1;
}

void DataObjects::send(Bundle& bundle) {
  bundle.attempt.run_or_join([&] {
    if (bundle.is_sent) return;
    bucket_.put(key_of(bundle.id), *bundle.bytes);
    bundle.is_sent = true;
    cache_.insert({bundle.id, 0}, bundle.bytes);
    const MutexLock lock(mutex_);
    std::erase_if(unsent_, [&](const auto& each) { return each.get() == &bundle; });
  });
}

void DataObjects::make_room() {
  for (;;) {
    MutexLock lock(mutex_);
    const auto unclaimed = std::ranges::find(unsent_, false, &Bundle::is_claimed);
    if (unclaimed == unsent_.end() && unsent_.size() <= tuning::max_unsent_bundles) return;
    const std::shared_ptr<Bundle> bundle = unclaimed != unsent_.end() ? *unclaimed : unsent_.front();
    bundle->is_claimed = true;
    lock.unlock();
    send(*bundle);
  }
}

// Other threads are usually sending all but the newest bundle already, so that one goes first.
void DataObjects::send_bundles(DataId end) {
  MutexLock lock(mutex_);
  std::vector<std::shared_ptr<Bundle>> bundles;
  for (const std::shared_ptr<Bundle>& bundle : unsent_) {
    if (bundle->id < end) bundles.push_back(bundle);
  }
  if (!bundles.empty()) bundles.back()->is_claimed = true;
  lock.unlock();
  for (; !bundles.empty(); bundles.pop_back()) send(*bundles.back());
}

bool DataObjects::read_unsent(const DataExtent& extent, std::span<char> buffer) {
  const MutexLock lock(mutex_);
  const auto closed = std::ranges::find(unsent_, extent.object, &Bundle::id);
  const Bundle* bundle = closed != unsent_.end() ? closed->get() : open_.get();
  if (bundle == nullptr || bundle->id != extent.object) return false;
  bundle->bytes->copy(buffer.data(), buffer.size(), extent.object_offset);
  return true;
}

void DataObjects::read(const DataExtent& extent, std::span<char> buffer, ReadAhead read_ahead) {
  if (read_unsent(extent, buffer)) return;
  const std::string key = key_of(extent.object);
  for (uint64_t offset = extent.object_offset; !buffer.empty();) {
    const uint64_t start = offset / tuning::object_block_size * tuning::object_block_size;
    const auto load = [&] {
      std::string bytes(tuning::object_block_size, '\0');
      bytes.resize(bucket_.read_some(key, start, bytes));
      bytes.shrink_to_fit();
      return bytes;
    };
    const BlockCache::Bytes block = read_ahead == ReadAhead::yes
                                        ? cache_.find_or_load({extent.object, start}, load)
                                        : cache_.find({extent.object, start});
    if (!block) return bucket_.read(key, offset, buffer);
    if (block->size() <= offset - start) throw IoError(ENODATA, "read", key);
    const size_t count = block->copy(buffer.data(), buffer.size(), offset - start);
    offset += count;
    buffer = buffer.subspan(count);
  }
}

ObjectSizes DataObjects::list() {
  const std::string prefix = key_prefix();
  ObjectSizes sizes;
  for (const ObjectInfo& object : bucket_.list_all(prefix, ListDepth::recursive).objects) {
    DataId id = 0;
    std::from_chars(object.key.data() + prefix.size(), object.key.data() + object.key.size(), id, 16);
    if (object.key == key_of(id)) sizes[id] = object.size;
  }
  return sizes;
}

ObjectSizes DataObjects::known_sizes(std::span<const DataExtent> extents) {
  const MutexLock lock(mutex_);
  ObjectSizes sizes;
  for (const DataExtent& extent : extents) {
    if (const auto found = chunk_sizes_.find(extent.object); found != chunk_sizes_.end())
      sizes.insert(*found);
  }
  return sizes;
}

void DataObjects::remove(std::span<const DataId> objects) {
  std::vector<std::string> keys;
  {
    const MutexLock lock(mutex_);
    for (const DataId object : objects) {
      keys.push_back(key_of(object));
      chunk_sizes_.erase(object);
    }
  }
  if (!keys.empty()) bucket_.remove(keys);
}

}  // namespace canny::s3
