#include "txn/ship/file_transfer.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "txn/api/tuning.hpp"
#include "txn/base/acl.hpp"
#include "txn/ship/checksums.hpp"
#include "txn/ship/next_action.hpp"
#include "txn/tree/attributes.hpp"

namespace canny {
namespace {

uint64_t next_batch_size(uint64_t size, Duration sync_time) {
  if (sync_time > tuning::max_sync_time) return std::max(size / 2, tuning::min_batch_bytes);
  if (sync_time < tuning::max_sync_time / 2) return std::min(2 * size, tuning::max_batch_bytes);
  return size;
}

// Other attributes are not copied: striping belongs to one inode, and the site's policy sets security labels.
bool is_copied_to_replacement(std::string_view key) {
  return key.starts_with("user.") || key == acl::access_key || key == acl::nfs4_key;
}

// A replacement takes over the old file's attributes. The staged copy of a patch needs none.
AttributeChange attributes_to_stage(TreeContext& context, TreeLock& lock, Inode& inode) REQUIRES(tree_mutex) {
  if (!inode.is_old()) return inode.dirty_attributes();
  // Fetching the attributes may release the lock, so the test comes again afterwards.
  if (inode.will_be_replaced()) context.loader.xattrs(lock, inode);
  if (!inode.will_be_replaced()) return {};

  const Xattrs& xattrs = context.loader.xattrs(lock, inode);
  AttributeChange change = inode.dirty_attributes();
  if (!change.xattrs.contains(acl::nfs4_key)) change.permissions = inode.attributes.permissions();
  change.gid = inode.attributes.gid;
  const DirectoryProperties& parent = inode.staging.location.directory->dir->properties;
  if (parent.has_default_acl || parent.sets_acl) change.xattrs[acl::access_key] = std::nullopt;
  for (const auto& [key, value] : xattrs) {
    if (is_copied_to_replacement(key)) change.xattrs[key] = value;
  }
  return change;
}

// A write by root keeps the set-id bits, and in root's job the bytes may be another user's. The last batch
// sets the mode again.
void clear_set_id(const File& staged) {
  constexpr uint32_t set_id = S_ISUID | S_ISGID;
  const uint32_t permissions = staged.metadata().stat().permissions();
  if ((permissions & set_id) != 0) staged.metadata().set_permissions(permissions & ~set_id);
}

uint64_t data_bytes_of(std::span<const FileRange> ranges) {
  uint64_t bytes = 0;
  for (const FileRange& range : ranges) bytes += range.block ? range.length : 0;
  return bytes;
}

// The kernel's writes arrive slightly out of order, so the newest bytes of an open file have gaps. As chunks,
// the pieces around a gap would be too small to become parts. They wait for the next batch, unless the writer
// leaves gaps everywhere.
void cut_at_first_gap(std::vector<FileRange>& ranges) {
  const auto is_gap = [](const FileRange& one, const FileRange& next) { return one.end() != next.offset; };
  const auto last = std::adjacent_find(ranges.begin(), ranges.end(), is_gap);
  if (last != ranges.end() && last->end() - ranges.front().offset >= tuning::min_chunk_size)
    ranges.erase(last + 1, ranges.end());
}

// Splits the ranges into groups of `stream_bytes` of data each, rounded up to a whole MiB.
std::vector<std::vector<FileRange>> split_into_streams(const std::vector<FileRange>& ranges,
                                                       uint64_t stream_bytes) {
  stream_bytes = (stream_bytes + mib - 1) / mib * mib;
  std::vector<std::vector<FileRange>> streams(1);
  uint64_t space = stream_bytes;
  for (const FileRange& range : ranges) {
    for (uint64_t at = range.offset; at < range.end(); at = streams.back().back().end()) {
      if (space == 0) {
        streams.emplace_back();
        space = stream_bytes;
      }
      streams.back().push_back(range.block ? range.clipped_to({at, space}) : range);
      if (range.block) space -= streams.back().back().length;
    }
  }
  return streams;
}

}  // namespace

FileTransfer::FileTransfer(TreeContext& context, ScratchCache& cache, Inode& inode,
                           TransferCounters& counters)
    : context_(context),
      cache_(cache),
      inode_(inode),
      counters_(counters),
      total_bytes_(inode.file_content().bytes(RangeLocation::local)),
      request_sizer_(context.target.options()) {}

void FileTransfer::run(TreeLock& lock, std::optional<File> file, bool is_draining,
                       const std::function<bool()>& should_continue) {
  if (!file) file = context_.opener.open_staged(lock, inode_, O_WRONLY);
  const ScopeExit add_time([&]() REQUIRES(tree_mutex) { inode_.transfer_stats.transfer_time += age(); });
  // A close may wait for the target.
  const auto close_file = [&]() REQUIRES(tree_mutex) {
    const TreeUnlock unlocked(lock);
    file.reset();
  };

  if (::geteuid() == 0 && context_.tree.options().writer == WriterKind::job) {
    try {
      if ((inode_.attributes.mode & (S_ISUID | S_ISGID)) != 0) {
        inode_.staging.is_stale = true;
        if (!inode_.is_old()) inode_.change.dirty.permissions = true;
      }
      without_lock(lock, [&] { clear_set_id(*file); });
    } catch (...) {
      close_file();
      throw;
    }
  }
  for (uint64_t size = tuning::first_batch_bytes; file; size = next_batch_size(size, last_sync_time_)) {
    // The writer needs the other half of scratch while this batch is being sent.
    const uint64_t max_bytes = std::min(size, std::max(cache_.capacity() / 2, tuning::min_batch_bytes));
    const Batch batch = take_batch(lock, max_bytes, is_draining);
    const ScopeExit end_batch([&, sent_before = bytes_sent()]() REQUIRES(tree_mutex) {
      counters_.unsynced_bytes -= bytes_sent() - sent_before;
      if (inode_.content) inode_.content->truncation_in_flight.reset();
    });
    const bool is_only_large_transfer = counters_.large_transfers == 1;
    const Clock::time_point start = Clock::now();
    try {
      open_checksum_ranges(lock);
      const TreeUnlock unlocked(lock);
      const ScopeExit release_ranges([&] { release_checksum_ranges(); });
      send_and_flush(file, batch, is_only_large_transfer);
    } catch (...) {
      put_back(batch);
      close_file();
      throw;
    }
    if (is_abandoned_) {
      put_back(batch);
    } else {
      mark_shipped(batch, since(start));
    }
    if (!has_unshipped_changes(inode_)) cache_.on_file_shipped(inode_);
    if (file && (is_abandoned_ || !should_continue())) close_file();
  }
}

FileTransfer::Batch FileTransfer::take_batch(TreeLock& lock, uint64_t max_bytes, bool is_draining) {
  AttributeChange attributes = attributes_to_stage(context_, lock, inode_);

  FileContent& content = inode_.file_content();
  Batch batch{.truncate_first = content.pending_truncation, .ranges = content.unshipped(max_bytes)};
  if (request_sizer_.makes_chunks() && inode_.references.writers > 0 && !is_draining)
    cut_at_first_gap(batch.ranges);
  content.truncation_in_flight = content.pending_truncation;
  content.pending_truncation.reset();
  uint64_t size = batch.truncate_first.value_or(content.staged_size);
  uint64_t unshipped = content.bytes(RangeLocation::local) + content.bytes(RangeLocation::erased);
  for (const FileRange& range : batch.ranges) {
    if (range.block) size = std::max(size, range.end());
    unshipped -= range.length;
  }
  inode_.schedule.is_flush_due = false;
  if (unshipped == 0 && (inode_.references.writers == 0 || is_draining)) {
    if (size != inode_.attributes.size) batch.final_size = inode_.attributes.size;
    size = inode_.attributes.size;
    batch.attributes = std::move(attributes);
    inode_.staging.is_stale = false;
    inode_.staging.is_replacement = inode_.will_be_replaced();
  }
  batch.size = size;
  if (context_.tree.options().checksums) {
    checksum_ = begin_checksum(
        inode_, {batch.truncate_first, batch.ranges, batch.attributes ? std::optional(size) : std::nullopt});
  }
  content.staged_size = size;
  return batch;
}

void FileTransfer::open_checksum_ranges(TreeLock& lock) {
  if (checksum_ && !open_evicted_ranges(context_, lock, inode_, checksum_->ranges)) checksum_.reset();
}

// The ranges may hold the staged file open, and its close may wait for the target.
void FileTransfer::release_checksum_ranges() {
  if (checksum_) checksum_->ranges.clear();
}

// Any part of the batch may have reached the target.
void FileTransfer::put_back(const Batch& batch) {
  inode_.staging.is_stale = true;
  FileContent& content = inode_.file_content();
  content.staged_size = FileContent::unknown_size;
  if (batch.truncate_first) {
    content.pending_truncation =
        std::min(*batch.truncate_first, content.pending_truncation.value_or(*batch.truncate_first));
  }
}

void FileTransfer::mark_shipped(const Batch& batch, Duration took) {
  if (checksum_) end_checksum(inode_, std::move(checksum_->sum), batch.attributes.has_value());
  if (!inode_.content || batch.ranges.empty()) return;
  for (const FileRange& range : batch.ranges) inode_.content->mark_shipped(range);
  context_.tree.update_totals(inode_);
  cache_.on_ranges_shipped(inode_, batch.ranges, took);
}

// Some file systems report a lost write only when a descriptor of the file is closed. So every batch ends
// with a close, either of the file or of a duplicate of its descriptor.
void FileTransfer::send_and_flush(std::optional<File>& file, const Batch& batch,
                                  bool is_only_large_transfer) {
  if (!batch.attributes) {
    send(*file, batch, is_only_large_transfer);
    if (!is_abandoned_) file->flush();
    return;
  }
  File last = std::move(*file);
  file.reset();
  send(last, batch, is_only_large_transfer);
  if (!is_abandoned_) last.close();
}

void FileTransfer::send(const File& file, const Batch& batch, bool is_only_large_transfer) {
  if (batch.truncate_first) file.truncate(*batch.truncate_first);
  const uint64_t bytes = data_bytes_of(batch.ranges);

  // Beside other large transfers, more streams would only take bandwidth from those, which would look like a
  // gain.
  // A checksum needs the bytes in order. If they are in scratch, a further task can read them for it. But the
  // source of a copy is read only once, so that the checksum is that of the very bytes that ship.
  const bool may_split = bytes >= tuning::first_batch_bytes && is_only_large_transfer &&
                         !(checksum_ && checksum_->has_external_block);
  const bool sums_in_stream = checksum_ && checksum_->has_ranges_of_batch && !may_split;
  RunningChecksum* const stream_sum = sums_in_stream ? &checksum_->sum : nullptr;
  const size_t sum_tasks = checksum_ && !sums_in_stream ? 1 : 0;
  const unsigned stream_count =
      may_split ? std::min(context_.target.streams_for_batch(), request_sizer_.max_streams(bytes)) : 1;
  const Clock::time_point start = Clock::now();
  const auto streams = split_into_streams(batch.ranges, bytes / stream_count + 1);

  // Dropping the previous batch from the page cache takes time, so it overlaps with sending this batch.
  const std::optional<Extent> to_drop = cached_;
  cached_.reset();
  context_.target.pool().for_each(streams.size() + sum_tasks + (to_drop ? 1 : 0), [&](size_t i) {
    if (i < streams.size()) {
      write_ranges(file, streams[i], stream_sum);
    } else if (i < streams.size() + sum_tasks) {
      if (!add_ranges(*checksum_)) checksum_.reset();
    } else {
      file.drop_cache(*to_drop);
    }
  });
  if (is_abandoned_) return;

  if (checksum_ && batch.attributes) checksum_->sum.add(batch.size, {});
  if (batch.final_size) file.truncate(*batch.final_size);
  if (batch.attributes) file.metadata().apply_if_permitted(*batch.attributes);
  const Clock::time_point sync_start = Clock::now();
  file.sync();
  last_sync_time_ = since(sync_start);
  if (may_split) context_.target.record_batch(stream_count, bytes, since(start));
  if (bytes >= tuning::first_batch_bytes) {
    const uint64_t first = batch.ranges.front().offset;
    cached_ = {first, batch.ranges.back().end() - first};
  }
}

// Adjacent ranges are joined into one request, since a job may have written them in small pieces.
void FileTransfer::write_ranges(const File& file, std::span<const FileRange> ranges, RunningChecksum* sum) {
  std::string buffer;   // It never shrinks, because growing it again would write zeros.
  Extent request;       // The buffer holds these bytes of the file.
  uint64_t wanted = 0;  // The request is sent when it has this many bytes.
  uint64_t bytes_left = data_bytes_of(ranges);
  const auto send_request = [&] {
    if (request.length > 0) write_request(file, request.offset, {buffer.data(), request.length}, sum);
    request.length = 0;
  };
  for (const FileRange& range : ranges) {
    const std::string_view in_memory = range.block ? range.block->bytes_in_memory() : "";
    const bool needs_no_copy =
        !in_memory.empty() && range.length > tuning::max_memory_block && !request_sizer_.makes_chunks();
    if (!range.block || range.offset != request.end() || needs_no_copy) send_request();
    if (!range.block) file.zero_range(range);
    for (uint64_t done = 0; range.block && done < range.length && !is_abandoned_;) {
      if (request.length == 0) {
        request.offset = range.offset + done;
        wanted = request_sizer_.next(bytes_left);
        buffer.reserve(std::min(wanted, bytes_left));
      }
      const uint64_t count = std::min(wanted - request.length, range.length - done);
      if (needs_no_copy) {
        write_request(file, request.offset, in_memory.substr(range.block_offset + done, count), sum);
      } else {
        buffer.resize(std::max(buffer.size(), request.length + count));
        range.block->read(range.block_offset + done, std::span(buffer).subspan(request.length, count));
        request.length += count;
      }
      done += count;
      bytes_left -= count;
      if (request.length == wanted) send_request();
    }
  }
  send_request();
}

void FileTransfer::write_request(const File& file, uint64_t offset, std::string_view bytes,
                                 RunningChecksum* sum) {
  if (is_abandoned_) return;
  if (sum != nullptr) sum->add(offset, bytes);
  const Clock::time_point start = Clock::now();
  file.write(offset, bytes);
  request_sizer_.observe(since(start));

  const uint64_t sent = bytes_sent_.fetch_add(bytes.size()) + bytes.size();
  const bool has_passed_stride = sent % tuning::writeback_stride < bytes.size();
  if (has_passed_stride) file.start_writeback();
  counters_.sent_bytes += bytes.size();
  counters_.unsynced_bytes += bytes.size();
  counters_.last_write = Clock::now();
}

void transfer_attributes(TreeContext& context, TreeLock& lock, Inode& inode, bool is_draining) {
  const bool takes_attributes = !inode.is_old() && !(inode.dir && inode.defers_attributes());
  const std::string name = inode.dir ? "." : inode.staging.location.name;
  Inode& directory = inode.dir ? inode : *inode.staging.location.directory;
  const DirectoryRef opened = context.opener.directory(lock, directory.id);

  AttributeChange change = takes_attributes ? inode.dirty_attributes() : AttributeChange{};
  const bool should_sync = inode.dir && is_draining;
  // Later entries change a directory's times again, and the drain always comes back to set them.
  if (inode.dir && !is_draining) change.accessed = change.modified = std::nullopt;
  if (should_sync && keeps_implied_time(context.tree, inode)) change.modified = inode.attributes.modified;
  inode.staging.is_stale = false;
  if (should_sync) inode.dir->staged.needs_sync = false;
  try {
    const TreeUnlock unlocked(lock);
    opened->at(name).apply_if_permitted(change);
    if (should_sync) opened->sync();
  } catch (...) {
    inode.staging.is_stale = true;
    directory.dir->staged.needs_sync = true;
    throw;
  }
  if (!should_sync) directory.dir->staged.needs_sync = true;
}

}  // namespace canny
