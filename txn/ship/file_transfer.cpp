#include "txn/ship/file_transfer.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "txn/base/acl.hpp"
#include "txn/ship/next_action.hpp"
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

AttributeChange attributes_to_stage(TreeContext& context, TreeLock& lock, Inode& inode) {
  if (!inode.is_old()) return inode.dirty_attributes();
  if (!inode.will_be_replaced()) return {};
  const Xattrs xattrs = context.loader.xattrs(lock, inode);
  AttributeChange change = inode.dirty_attributes();
  if (!change.xattrs.contains(acl::nfs4_key)) change.permissions = inode.attributes.permissions();
  change.gid = inode.attributes.gid;
  const Inode& directory = *inode.staging.location.directory;
  if (directory.dir->properties.has_default_acl || directory.dir->properties.sets_acl)
    change.xattrs[acl::access_key] = std::nullopt;
  for (const auto& [key, value] : xattrs) {
    if (follows_contents(key)) change.xattrs[key] = value;
  }
  return change;
}

// Into parts with about this much data each.
std::vector<std::vector<FileRange>> split(const std::vector<FileRange>& ranges, uint64_t share) {
  share = (share + 1 * mib - 1) / (1 * mib) * (1 * mib);
  std::vector<std::vector<FileRange>> parts(1);
  uint64_t room = share;
  for (const FileRange& range : ranges) {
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

FileTransfer::FileTransfer(TreeContext& context, ScratchCache& room, Inode& inode, TransferCounters& traffic)
    : context_(context),
      room_(room),
      inode_(inode),
      traffic_(traffic),
      bytes_in_all_(inode.file_content().bytes(RangeLocation::local)),
      request_size_(2 * smallest_request) {}

void FileTransfer::run(TreeLock& lock, std::optional<File> file, bool is_draining,
                       const std::function<bool()>& goes_on) {
  if (!file) file = context_.opener.open_staged(lock, inode_, O_WRONLY);
  const ScopeExit timed([&] { inode_.transfer_stats.transfer_time += age(); });
  for (uint64_t most_bytes = first_batch; file; most_bytes = next_batch_size(most_bytes, last_sync_time_)) {
    const Batch batch =
        take_batch(lock, std::min(most_bytes, std::max(room_.capacity() / 2, 1 * mib)), is_draining);
    const ScopeExit settled([&, before = bytes_sent()] {
      traffic_.unsynced_bytes -= bytes_sent() - before;
      if (inode_.content) inode_.content->cut_in_flight.reset();
    });
    const bool is_alone = traffic_.bulk_transfers == 1;
    const bool is_last = batch.attributes.has_value();
    try {
      const TreeUnlock unlocked(lock);
      std::optional<File> closing = is_last ? std::exchange(file, std::nullopt) : std::nullopt;
      send(is_last ? *closing : *file, batch, is_alone);
      // Some file systems report a lost write only at a close, and any descriptor's will do.
      if (!is_abandoned_) is_last ? closing->close() : file->flush();
    } catch (...) {
      put_back(batch);
      (TreeUnlock(lock), file.reset());
      throw;
    }
    if (is_abandoned_) {
      put_back(batch);
    } else {
      mark_shipped(batch);
    }
    if (!has_unshipped_changes(inode_)) room_.note_complete(inode_);
    if (file && (is_abandoned_ || !goes_on())) (TreeUnlock(lock), file.reset());
  }
}

void FileTransfer::mark_shipped(const Batch& batch) {
  if (!inode_.content || batch.ranges.empty()) return;
  for (const FileRange& range : batch.ranges) inode_.content->mark_shipped(range);
  context_.tree.recount(inode_);
  const uint64_t start = batch.ranges.front().offset;
  room_.note_shipped(inode_, {start, batch.ranges.back().end() - start});
}

FileTransfer::Batch FileTransfer::take_batch(TreeLock& lock, uint64_t most_bytes, bool is_draining) {
  AttributeChange attributes = attributes_to_stage(context_, lock, inode_);
  if (inode_.is_old())
    attributes = attributes_to_stage(context_, lock, inode_);  // The first may have released the lock.
  FileContent& content = inode_.file_content();
  Batch batch{.cut = std::exchange(content.cut, std::nullopt), .ranges = content.unshipped(most_bytes)};
  content.cut_in_flight = batch.cut;
  uint64_t size = batch.cut.value_or(content.staged_size);
  uint64_t unshipped = content.bytes(RangeLocation::local) + content.bytes(RangeLocation::erased);
  for (const FileRange& range : batch.ranges) {
    if (range.block) size = std::max(size, range.end());
    unshipped -= range.length;
  }
  inode_.schedule.is_flush_due = false;
  if (unshipped == 0 && (inode_.references.writers == 0 || is_draining)) {
    if (size != inode_.attributes.size) batch.size = size = inode_.attributes.size;
    batch.attributes = std::move(attributes);
    inode_.staging.is_stale = false;
    inode_.staging.is_replacement = inode_.will_be_replaced();
  }
  content.staged_size = size;
  return batch;
}

void FileTransfer::put_back(const Batch& batch) {
  inode_.staging.is_stale = true;
  FileContent& content = inode_.file_content();
  content.staged_size = FileContent::unknown_size;
  if (batch.cut) content.cut = std::min(*batch.cut, content.cut.value_or(*batch.cut));
}

void FileTransfer::send(const File& file, const Batch& batch, bool is_alone) {
  if (batch.cut) file.truncate(*batch.cut);
  uint64_t bytes = 0;
  for (const FileRange& range : batch.ranges) bytes += range.block ? range.length : 0;
  // Beside other transfers, more streams would only take their share, and look like a gain.
  const bool may_split = bytes >= first_batch && is_alone;
  const unsigned streams = may_split ? context_.target.streams_for_batch() : 1;
  const Clock::time_point start = Clock::now();
  const std::vector<std::vector<FileRange>> parts = split(batch.ranges, bytes / streams + 1);
  // Dropping the last batch's pages takes a while, in which the link would stand idle.
  const std::optional<Extent> cached = std::exchange(cached_, std::nullopt);
  context_.target.pool().for_each(parts.size() + (cached ? 1 : 0), [&](size_t part) {
    part < parts.size() ? write_ranges(file, parts[part]) : file.drop_cache(*cached);
  });
  if (is_abandoned_) return;
  if (batch.size) file.truncate(*batch.size);
  if (batch.attributes) file.metadata().apply_if_permitted(*batch.attributes);
  const Clock::time_point sync_start = Clock::now();
  file.sync();
  last_sync_time_ = since(sync_start);
  if (may_split) context_.target.note_batch(streams, bytes, since(start));
  const uint64_t first = batch.ranges.empty() ? 0 : batch.ranges.front().offset;
  if (bytes >= first_batch) cached_ = {first, batch.ranges.back().end() - first};
}

void FileTransfer::write_ranges(const File& file, std::span<const FileRange> ranges) {
  std::string request;
  uint64_t start = 0;
  const auto write_request = [&] {
    if (request.empty() || is_abandoned_) return;
    const Clock::time_point asked = Clock::now();
    file.write(start, request);
    const Duration took = since(asked);
    if (took > request_time) request_size_ = std::max(request_size_ / 2, smallest_request);
    if (took < request_time / 4) request_size_ = std::min(request_size_ * 2, largest_request);
    if ((bytes_sent_ += request.size()) % sending_stride < request.size()) file.start_writeback();
    traffic_.unsynced_bytes += request.size();
    traffic_.last_write = Clock::now();
    request.clear();
  };
  for (const FileRange& range : ranges) {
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

void finish_entry(TreeContext& context, TreeLock& lock, Inode& inode, bool is_draining) {
  const bool takes_attributes = !inode.is_old() && !(inode.dir && inode.defers_attributes());
  const std::string name = inode.dir ? "." : inode.staging.location.name;
  Inode& directory = inode.dir ? inode : *inode.staging.location.directory;
  const DirectoryRef opened = context.opener.directory(lock, directory.id);

  AttributeChange change = takes_attributes ? inode.dirty_attributes() : AttributeChange{};
  const bool syncs = inode.dir && is_draining;
  if (syncs && keeps_implied_time(context.tree, inode)) change.modified = inode.attributes.modified;
  inode.staging.is_stale = false;
  if (syncs) inode.dir->staged.needs_sync = false;
  try {
    const TreeUnlock unlocked(lock);
    opened->at(name).apply_if_permitted(change);
    if (syncs) opened->sync();
  } catch (...) {
    inode.staging.is_stale = directory.dir->staged.needs_sync = true;
    throw;
  }
  if (!syncs) directory.dir->staged.needs_sync = true;
}

}  // namespace canny
