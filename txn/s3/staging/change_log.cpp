#include "txn/s3/staging/change_log.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <charconv>

#include "txn/api/tuning.hpp"
#include "txn/base/escape.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/frame.hpp"

namespace canny::s3 {

auto stored_fields(MaybeConst<DataExtent> auto& v) {
  return std::tie(v.offset, v.length, v.object, v.object_offset);
}

auto stored_fields(MaybeConst<Change> auto& v) {
  return std::tie(v.kind, v.node, v.parent, v.name, v.mode, v.size, v.device, v.modified, v.extent, v.bytes);
}

namespace {

constexpr std::string_view log_kind = "changes";
constexpr uint8_t change_record = 'C';
constexpr std::string_view full_suffix = "-full";
constexpr size_t segment_number_digits = 12;

// The numbers have a fixed width, so that a listing has the segments in their order.
std::string segment_key(std::string_view stem, uint64_t number) {
  return fmt::format("{}{:0{}}", stem, number, segment_number_digits);
}

void replay(const Object& segment, StagedTree& tree) {
  try {
    std::string_view bytes = segment.bytes;
    const unsigned version = version_of(log_kind, bytes);
    Decoder::require(version > 0);
    for (bytes.remove_prefix(signature_of(log_kind, version).size()); !bytes.empty();) {
      const std::optional<Frame> frame = read_frame(bytes);
      if (!frame) throw Error(ErrorKind::bad_data, "a record has a wrong checksum");
      if (frame->type == change_record) {
        tree.apply(Decoder(frame->payload, version).take<Change>());
      } else {
        skip_unknown(*frame);
      }
      bytes.remove_prefix(frame->size());
    }
  } catch (const Error& error) {
    throw Error(ErrorKind::bad_data,
                fmt::format("cannot use the object {}: {}", escape(segment.info.key), error.what()),
                error.hint());
  }
}

}  // namespace

void encode(const Change& change, std::string& bytes) { append_frame(bytes, change_record, change); }

bool ChangeLog::is_full_segment(std::string_view key) { return key.ends_with(full_suffix); }

bool ChangeLog::exists() const {
  return std::ranges::any_of(bucket_.list_all(prefix_, ListDepth::recursive).objects, is_full_segment,
                             &ObjectInfo::key);
}

// An owner sends a segment only after the one before it. So a gap means that the listing has overlapped with
// those two, or that another program has deleted a segment. This then returns nothing.
std::optional<std::vector<std::string>> ChangeLog::list_current_segments() {
  keys_.clear();
  for (ObjectInfo& object : bucket_.list_all(prefix_, ListDepth::recursive).objects)
    keys_.push_back(std::move(object.key));
  std::sort(keys_.begin(), keys_.end());
  const auto full = std::find_if(keys_.rbegin(), keys_.rend(), [&](const std::string& key) {
    return key.ends_with(full_suffix) &&
           key.size() >= prefix_.size() + segment_number_digits + full_suffix.size();
  });
  if (full == keys_.rend()) return std::vector<std::string>();

  const std::string_view stem(full->data(), full->size() - full_suffix.size() - segment_number_digits);
  uint64_t number = 0;
  std::from_chars(full->data() + stem.size(), full->data() + full->size(), number);
  std::vector<std::string> current{*full};
  for (auto key = full.base(); key != keys_.end(); ++key) {
    if (*key != segment_key(stem, ++number)) return std::nullopt;
    current.push_back(*key);
  }
  return current;
}

StagedTree ChangeLog::read(WorkerPool& pool) {
  for (int tries_left = tuning::max_log_read_retries;; --tries_left) {
    const std::optional<std::vector<std::string>> listed = list_current_segments();
    if (!listed && tries_left == 0)
      throw Error(ErrorKind::bad_data, fmt::format("one of the objects {}* is missing", escape(prefix_)));
    if (!listed) continue;
    const std::vector<std::string>& keys = *listed;
    std::vector<std::optional<Object>> segments(keys.size());
    pool.for_each(keys.size(), [&](size_t i) { segments[i] = bucket_.get(keys[i]); });
    if (std::ranges::all_of(segments, [](const auto& segment) { return segment.has_value(); })) {
      StagedTree tree;
      for (std::optional<Object>& segment : segments) replay(*std::exchange(segment, std::nullopt), tree);
      return tree;
    }
    if (tries_left == 0) throw IoError(EAGAIN, "read", prefix_ + '*');
  }
}

LogSegment ChangeLog::next_segment(uint64_t generation, const std::string& changes, const StagedTree& tree) {
  LogSegment segment{.key = segment_key(fmt::format("{}{:06}-", prefix_, generation), next_number_),
                     .bytes = signature_of(log_kind),
                     .is_full = must_restart_.exchange(false) || generation != generation_ ||
                                cost_ > std::max(2 * full_cost_, tuning::min_log_cost_to_rewrite)};
  if (segment.is_full) {
    segment.key += full_suffix;
    tree.describe([&](const Change& change) { encode(change, segment.bytes); });
    full_cost_ = cost_ = segment.bytes.size();
  } else {
    segment.bytes += changes;
    cost_ += changes.size() + tuning::log_segment_cost;
  }
  generation_ = generation;
  ++next_number_;
  return segment;
}

void ChangeLog::send(const LogSegment& segment) {
  bucket_.put(segment.key, segment.bytes);
  // What remains after a failure is deleted at the end of the transaction.
  if (segment.is_full && !keys_.empty()) ignore_io_error([&] { bucket_.remove(std::exchange(keys_, {})); });
  keys_.push_back(segment.key);
}

}  // namespace canny::s3
