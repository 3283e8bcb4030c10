#include "txn/ship/checksums.hpp"

#include <fcntl.h>

#include <algorithm>
#include <utility>

#include "txn/api/tuning.hpp"
#include "txn/base/log.hpp"
#include "txn/checksum/read_checksums.hpp"
#include "txn/ship/next_action.hpp"
#include "txn/tree/external_block.hpp"

namespace canny {
namespace {

bool is_staged_whole(const Inode& inode) REQUIRES(tree_mutex) {
  return inode.is_file() && inode.staging.location && !has_unshipped_changes(inode) &&
         (!inode.is_old() || inode.will_be_replaced());
}

// The kernel sends a job's writes in parallel, so a gap near the end of an open file is probably no hole. The
// checksum stops before it, and a later batch catches up.
void stop_at_recent_gap(const Inode& inode, BatchChecksum& checksum) REQUIRES(tree_mutex) {
  uint64_t end = checksum.sum.length();
  for (auto at = checksum.ranges.begin(); at != checksum.ranges.end(); end = (at++)->end()) {
    if (at->offset == end || inode.attributes.size - at->offset > tuning::checksum_reorder_window) continue;
    checksum.ranges.erase(at, checksum.ranges.end());
    checksum.has_ranges_of_batch = false;
    return;
  }
}

// Returns false if the checksum cannot continue.
bool choose_ranges(const Inode& inode, const StagedChange& change, BatchChecksum& checksum)
    REQUIRES(tree_mutex) {
  const uint64_t start = checksum.sum.length();
  const uint64_t end =
      change.complete_size.value_or(change.ranges.empty() ? start : change.ranges.back().end());
  if (end < start) return false;
  checksum.ranges = inode.content->within({start, end - start});
  std::erase_if(checksum.ranges,
                [](const FileRange& range) { return range.location == RangeLocation::erased; });
  uint64_t holes = end - start;
  checksum.has_ranges_of_batch = true;
  for (const FileRange& range : checksum.ranges) {
    holes -= range.length;
    if (range.location != RangeLocation::local) checksum.has_ranges_of_batch = false;
    if (range.block && range.block->is_external()) checksum.has_external_block = true;
  }
  if (holes > tuning::max_holes_to_hash_in_batch) return false;
  if (checksum.has_external_block) return checksum.has_ranges_of_batch;
  if (!change.complete_size && inode.references.writers > 0) stop_at_recent_gap(inode, checksum);
  return true;
}

void add_range(const FileRange& range, RunningChecksum& sum, std::string& buffer,
               const std::function<void()>& before_read) {
  for (uint64_t done = 0; done < range.length; done += buffer.size()) {
    before_read();
    buffer.resize(std::min(tuning::checksum_read_size, range.length - done));
    range.block->read(range.block_offset + done, buffer);
    sum.add(range.offset + done, buffer);
  }
}

// An external block is not read again, because its file may have changed since the bytes shipped.
std::vector<FileRange> shipped_ranges(const Inode& inode) REQUIRES(tree_mutex) {
  if (!inode.content) return {FileRange{{0, inode.attributes.size}, RangeLocation::staged}};
  std::vector<FileRange> ranges = inode.content->all();
  for (FileRange& range : ranges) {
    if (range.block && range.block->is_external()) range.block.reset();
  }
  return ranges;
}

// The ranges are a parameter by value, so that the staged file is closed here, without the tree lock.
std::string checksum_of(std::vector<FileRange> ranges, uint64_t size,
                        const std::function<void()>& before_read) {
  RunningChecksum sum;
  const auto add_hole_up_to = [&](uint64_t end) {
    while (sum.length() < end) {
      before_read();
      sum.add(std::min(end, sum.length() + tuning::checksum_read_size), {});
    }
  };
  std::string buffer;
  for (const FileRange& range : ranges) {
    add_hole_up_to(range.offset);
    add_range(range, sum, buffer, before_read);
  }
  ranges.clear();
  add_hole_up_to(size);
  return sum.digest();
}

}  // namespace

std::optional<BatchChecksum> begin_checksum(Inode& inode, const StagedChange& change) {
  StagedChecksum& checksum = inode.rare_fields().checksum;
  const FileContent& content = inode.file_content();
  const bool keeps_bytes = !change.truncate_first && change.ranges.empty() &&
                           change.complete_size.value_or(content.staged_size) == content.staged_size;
  const bool is_all_unshipped = content.data_bytes() == content.bytes(RangeLocation::local);
  if (keeps_bytes && !is_all_unshipped && !checksum.sha256.empty()) return std::nullopt;

  const StagedChecksum former = std::exchange(checksum, {});
  if (!is_all_unshipped && !former.running) return std::nullopt;
  BatchChecksum next{is_all_unshipped ? RunningChecksum() : *former.running};
  uint64_t changed_from = change.truncate_first.value_or(UINT64_MAX);
  if (!change.ranges.empty()) changed_from = std::min(changed_from, change.ranges.front().offset);
  if (!next.sum.rewind_to(changed_from)) return std::nullopt;
  // If the batch fails, the next one can start from the same state.
  if (!is_all_unshipped && changed_from >= former.running->length()) checksum.running = former.running;
  if (choose_ranges(inode, change, next)) return next;
  checksum.running.reset();
  return std::nullopt;
}

bool open_evicted_ranges(TreeContext& context, TreeLock& lock, const Inode& inode,
                         std::vector<FileRange>& ranges) {
  std::shared_ptr<const File> staged;
  try {
    for (FileRange& range : ranges) {
      if (range.block || range.length == 0) continue;
      if (!staged) staged = std::make_shared<const File>(context.opener.open_staged(lock, inode, O_RDONLY));
      range = external_range(staged, range);
    }
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    return false;
  }
  return true;
}

void end_checksum(Inode& inode, RunningChecksum sum, bool is_complete) {
  StagedChecksum& checksum = inode.rare_fields().checksum;
  checksum = {.sha256 = is_complete ? sum.digest() : ""};
  const bool may_grow =
      inode.references.writers > 0 || sum.length() >= tuning::min_size_to_keep_checksum_state;
  if (!is_complete || may_grow) checksum.running = std::make_shared<const RunningChecksum>(std::move(sum));
}

bool add_ranges(BatchChecksum& checksum) {
  std::string buffer;
  try {
    for (const FileRange& range : checksum.ranges) add_range(range, checksum.sum, buffer, [] {});
  } catch (const Error& error) {
    log::debug("{}", error.what());
    return false;
  }
  return true;
}

std::string known_checksum(const Inode& inode) {
  const bool has_one = inode.rare && !inode.rare->checksum.sha256.empty();
  return has_one && is_staged_whole(inode) ? inode.rare->checksum.sha256 : "";
}

void complete_checksums(TreeContext& context, TreeLock& lock, ManifestWriter& manifest_writer) {
  std::vector<InodeId> files;
  context.tree.inspect_touched([&](const Inode& inode) REQUIRES(tree_mutex) {
    if (inode.committed_name() != nullptr && is_staged_whole(inode) && known_checksum(inode).empty())
      files.push_back(inode.id);
  });
  const std::function<void()> before_read = options_for_reading_back(context.target.options()).before_read;
  const TreeUnlock unlocked(lock);
  context.target.pool().for_each(files.size(), [&](size_t i) {
    TreeLock held(context.tree);
    Inode& inode = context.tree.get(files[i]);
    const InodePin pinned(context.tree, inode);
    try {
      before_read();
      std::vector<FileRange> ranges = shipped_ranges(inode);
      if (!open_evicted_ranges(context, held, inode, ranges)) return;
      const uint64_t size = inode.attributes.size;
      std::string sha256 =
          without_lock(held, [&] { return checksum_of(std::move(ranges), size, before_read); });
      inode.rare_fields().checksum = {.sha256 = std::move(sha256)};
      manifest_writer.record_again(inode);
    } catch (const Error& error) {
      log::debug("{}", error.what());
    }
  });
}

}  // namespace canny
