#include "txn/ship/transfer.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "txn/ship/orders.hpp"
#include "txn/tree/acl.hpp"
#include "txn/tree/attributes.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

// Large requests are efficient, but others queue behind them, so each is sized to take a short time.
constexpr uint64_t smallest_request = 128 * kib;
constexpr uint64_t largest_request = 1 * mib;
constexpr Duration request_time = 100ms;

// The first batch is small, so that a slow drive shows early.
constexpr uint64_t first_batch = 8 * mib;
constexpr uint64_t largest_batch = 128 * mib;
constexpr uint64_t smallest_batch = 1 * mib;
// A sync shows no progress until it returns, so a long one could be taken for a target that hangs.
constexpr Duration longest_sync = 2s;
// Most clients would leave the link idle until the batch's sync. Less than this would shorten their requests.
constexpr uint64_t sending_stride = 16 * mib;

uint64_t next_batch_size(uint64_t size, Duration sync_time) {
  if (sync_time > longest_sync) return std::max(size / 2, smallest_batch);
  return sync_time < longest_sync / 2 ? std::min(2 * size, largest_batch) : size;
}

// Striping and the like belong to an inode, and security labels to the site.
bool follows_contents(std::string_view key) {
  return key.starts_with("user.") || key == acl::access_key || key == acl::nfs4_key;
}

AttributeChange attributes_to_stage(Model& model, TreeLock& lock, Node& node) {
  if (!node.is_old()) return node.wanted_attributes();
  if (!node.will_be_replaced()) return {};
  const Xattrs xattrs = model.originals.xattrs(lock, node);
  AttributeChange change = node.wanted_attributes();
  if (!change.xattrs.contains(acl::nfs4_key)) change.permissions = node.attributes.permissions();
  change.gid = node.attributes.gid;
  const Node& directory = *node.staging.place.directory;
  if (directory.folder->has_default_acl || directory.folder->sets_acl)
    change.xattrs[acl::access_key] = std::nullopt;
  for (const auto& [key, value] : xattrs) {
    if (follows_contents(key)) change.xattrs[key] = value;
  }
  return change;
}

// Into parts with about this much data each.
std::vector<std::vector<Range>> split(const std::vector<Range>& ranges, uint64_t share) {
  share = (share + 1 * mib - 1) / (1 * mib) * (1 * mib);
  std::vector<std::vector<Range>> parts(1);
  uint64_t room = share;
  for (const Range& range : ranges) {
    for (uint64_t at = range.offset; at < range.end(); at = parts.back().back().end()) {
      if (room == 0) parts.emplace_back();
      if (room == 0) room = share;
      parts.back().push_back(range.block ? range.clipped_to({at, room}) : range);
      if (range.block) room -= parts.back().back().length;
    }
  }
  return parts;
}

}  // namespace

Transfer::Transfer(Model& model, Room& room, Node& node, Traffic& traffic)
    : model_(model),
      room_(room),
      node_(node),
      traffic_(traffic),
      bytes_in_all_(node.ranges().bytes(Where::local)),
      request_size_(2 * smallest_request) {}

void Transfer::run(TreeLock& lock, std::optional<File> file, bool is_draining,
                   const std::function<bool()>& goes_on) {
  if (!file) file = model_.locator.open_staged(lock, node_, O_WRONLY);
  const Finally timed([&] { node_.staging.transfer_time += age(); });
  for (uint64_t most_bytes = first_batch; file; most_bytes = next_batch_size(most_bytes, last_sync_time_)) {
    const Batch batch =
        take_batch(lock, std::min(most_bytes, std::max(room_.capacity() / 2, 1 * mib)), is_draining);
    const Finally settled([&, before = bytes_sent()] {
      traffic_.unsynced_bytes -= bytes_sent() - before;
      if (node_.content) node_.content->cut_in_flight.reset();
    });
    const bool is_alone = traffic_.bulk_transfers == 1;
    const bool is_last = batch.attributes.has_value();
    try {
      const Unlocked unlocked(lock);
      std::optional<File> closing = is_last ? std::exchange(file, std::nullopt) : std::nullopt;
      send(is_last ? *closing : *file, batch, is_alone);
      // Some file systems report a lost write only at a close, and any descriptor's will do.
      if (!is_abandoned_) is_last ? closing->close() : file->flush();
    } catch (...) {
      put_back(batch);
      (Unlocked(lock), file.reset());
      throw;
    }
    if (is_abandoned_) {
      put_back(batch);
    } else {
      mark_shipped(batch);
    }
    if (!is_behind(node_)) room_.note_complete(node_);
    if (file && (is_abandoned_ || !goes_on())) (Unlocked(lock), file.reset());
  }
}

void Transfer::mark_shipped(const Batch& batch) {
  if (!node_.content || batch.ranges.empty()) return;
  for (const Range& range : batch.ranges) node_.content->mark_shipped(range);
  model_.tree.recount(node_);
  const uint64_t start = batch.ranges.front().offset;
  room_.note_shipped(node_, {start, batch.ranges.back().end() - start});
}

Transfer::Batch Transfer::take_batch(TreeLock& lock, uint64_t most_bytes, bool is_draining) {
  AttributeChange attributes = attributes_to_stage(model_, lock, node_);
  if (node_.is_old())
    attributes = attributes_to_stage(model_, lock, node_);  // The first may have released the lock.
  Content& content = node_.ranges();
  Batch batch{.cut = std::exchange(content.cut, std::nullopt), .ranges = content.unshipped(most_bytes)};
  content.cut_in_flight = batch.cut;
  uint64_t size = batch.cut.value_or(content.staged_size);
  uint64_t unshipped = content.bytes(Where::local) + content.bytes(Where::erased);
  for (const Range& range : batch.ranges) {
    if (range.block) size = std::max(size, range.end());
    unshipped -= range.length;
  }
  node_.staging.is_overdue = false;
  if (unshipped == 0 && (node_.writers == 0 || is_draining)) {
    if (size != node_.attributes.size) batch.size = size = node_.attributes.size;
    batch.attributes = std::move(attributes);
    node_.staging.is_stale = false;
    node_.staging.is_replacement = node_.will_be_replaced();
  }
  content.staged_size = size;
  return batch;
}

void Transfer::put_back(const Batch& batch) {
  node_.staging.is_stale = true;
  Content& content = node_.ranges();
  content.staged_size = Content::unknown_size;
  if (batch.cut) content.cut = std::min(*batch.cut, content.cut.value_or(*batch.cut));
}

void Transfer::send(const File& file, const Batch& batch, bool is_alone) {
  if (batch.cut) file.truncate(*batch.cut);
  uint64_t bytes = 0;
  for (const Range& range : batch.ranges) bytes += range.block ? range.length : 0;
  // Beside other transfers, more streams would only take their share, and look like a gain.
  const bool may_split = bytes >= first_batch && is_alone;
  const unsigned streams = may_split ? model_.site.streams_for_batch() : 1;
  const Clock::time_point start = Clock::now();
  const std::vector<std::vector<Range>> parts = split(batch.ranges, bytes / streams + 1);
  // Dropping the last batch's pages takes a while, in which the link would stand idle.
  const std::optional<Extent> cached = std::exchange(cached_, std::nullopt);
  model_.site.pool().for_each(parts.size() + (cached ? 1 : 0), [&](size_t part) {
    part < parts.size() ? write_ranges(file, parts[part]) : file.drop_cache(*cached);
  });
  if (is_abandoned_) return;
  if (batch.size) file.truncate(*batch.size);
  if (batch.attributes) file.inode().apply_as_far_as_allowed(*batch.attributes);
  const Clock::time_point sync_start = Clock::now();
  file.sync();
  last_sync_time_ = since(sync_start);
  if (may_split) model_.site.note_batch(streams, bytes, since(start));
  const uint64_t first = batch.ranges.empty() ? 0 : batch.ranges.front().offset;
  if (bytes >= first_batch) cached_ = {first, batch.ranges.back().end() - first};
}

void Transfer::write_ranges(const File& file, std::span<const Range> ranges) {
  std::string request;
  uint64_t start = 0;
  const auto write_request = [&] {
    if (request.empty() || is_abandoned_) return;
    const Clock::time_point asked = Clock::now();
    file.write(start, request);
    const Duration took = since(asked);
    if (took > request_time) request_size_ = std::max(request_size_ / 2, smallest_request);
    if (took < request_time / 4) request_size_ = std::min(request_size_ * 2, largest_request);
    if ((bytes_sent_ += request.size()) % sending_stride < request.size()) file.start_sending();
    traffic_.unsynced_bytes += request.size();
    traffic_.last_write = Clock::now();
    request.clear();
  };
  for (const Range& range : ranges) {
    if (!range.block || range.offset != start + request.size()) write_request();
    if (!range.block) file.erase(range);
    for (uint64_t done = 0; range.block && done < range.length && !is_abandoned_;) {
      if (request.empty()) start = range.offset + done;
      const size_t filled = request.size();
      const size_t wanted = std::max<size_t>(request_size_, filled + 1);
      request.resize(std::min(wanted, filled + (range.length - done)));
      range.block->read(range.block_offset + done, std::span(request).subspan(filled));
      done += request.size() - filled;
      if (request.size() == wanted) write_request();
    }
  }
  write_request();
}

void finish_entry(Model& model, TreeLock& lock, Node& node, bool is_draining) {
  const bool takes_attributes = !node.is_old() && !(node.folder && node.defers_attributes());
  const std::string name = node.folder ? "." : node.staging.place.name;
  Node& directory = node.folder ? node : *node.staging.place.directory;
  const SharedDirectory opened = model.locator.directory(lock, directory.id);

  AttributeChange change = takes_attributes ? node.wanted_attributes() : AttributeChange{};
  const bool syncs = node.folder && is_draining;
  if (syncs && keeps_implied_time(model.tree, node)) change.modified = node.attributes.modified;
  node.staging.is_stale = false;
  if (syncs) node.folder->needs_sync = false;
  try {
    const Unlocked unlocked(lock);
    opened->at(name).apply_as_far_as_allowed(change);
    if (syncs) opened->sync();
  } catch (...) {
    node.staging.is_stale = directory.folder->needs_sync = true;
    throw;
  }
  if (!syncs) directory.folder->needs_sync = true;
}

}  // namespace canny
