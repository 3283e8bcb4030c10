// The stored order of the fields in each manifest record. The order is part of the format, so read
// doc/manifest.md before you change it.
#pragma once

#include <tuple>

#include "txn/api/report.hpp"
#include "txn/format/codec.hpp"
#include "txn/format/plan.hpp"
#include "txn/format/records.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

auto stored_fields(MaybeConst<JobDescription> auto& v) {
  return std::tie(v.kind, v.command, v.directory, v.labels);
}
auto stored_fields(MaybeConst<TargetIdentity> auto& v) {
  return std::tie(v.path, v.inode_number, v.born, v.is_move_source);
}
auto stored_fields(MaybeConst<BranchInfo> auto& v) { return std::tie(v.targets, v.index, v.is_move_source); }
auto stored_fields(MaybeConst<ManifestHeader> auto& v) {
  return std::tie(v.id, v.began, v.job, v.host, v.scratch, v.rescue, v.created_levels);
}
auto added_fields(MaybeConst<ManifestHeader> auto& v) {
  return std::tie(v.started, v.file_owner, v.rescue_parent_inode_number, v.has_shared_directory, v.branch,
                  v.keep_old_seconds, v.has_checksums);
}
auto stored_fields(MaybeConst<DirectoryRecord> auto& v) {
  return std::tie(v.id, v.parent, v.name, v.may_hold_slots);
}
auto stored_fields(MaybeConst<OutputRecord> auto& v) {
  return std::tie(v.id, v.parent, v.name, v.kind, v.mode, v.size, v.staged_in, v.staged_name, v.hard_link_of,
                  v.is_patch, v.complete, v.shipped_at, v.transfer_time, v.hedged);
}
auto added_fields(MaybeConst<OutputRecord> auto& v) {
  return std::tie(v.sha256, v.old_path, v.old_inode_number, v.old_extents);
}
auto stored_fields(MaybeConst<Statistics> auto& v) {
  return std::tie(v.entries, v.removed, v.bytes, v.backlog_entries, v.backlog_bytes, v.drain_estimate,
                  v.scratch_bytes, v.peak_scratch_bytes, v.reclaimed_bytes, v.scratch_wait_time, v.workers,
                  v.hedges, v.hedges_won, v.hedged_bytes, v.shipping_error);
}
auto stored_fields(MaybeConst<TimelineSample> auto& v) {
  return std::tie(v.time, v.written, v.shipped, v.scratch, v.waited);
}
auto stored_fields(MaybeConst<ProgressRecord> auto& v) { return std::tie(v.time, v.statistics); }

auto stored_fields(MaybeConst<ConflictRecord> auto& v) { return std::tie(v.message, v.remedy); }
auto stored_fields(MaybeConst<Extent> auto& v) { return std::tie(v.offset, v.length); }
auto stored_fields(MaybeConst<EntryLocation> auto& v) { return std::tie(v.directory, v.name); }
auto stored_fields(MaybeConst<Patch> auto& v) {
  return std::tie(v.data, v.written, v.erased, v.size, v.is_append, v.shift, v.old_size, v.saved);
}
auto added_fields(MaybeConst<Patch> auto& v) { return std::tie(v.is_undo_sized); }
auto stored_fields(MaybeConst<FileTimes> auto& v) { return std::tie(v.modified, v.changed); }
auto stored_fields(MaybeConst<TimeChange> auto& v) { return std::tie(v.inode_number, v.before, v.after); }
auto stored_fields(MaybeConst<EntryDetails> auto& v) {
  return std::tie(v.expected, v.new_attributes, v.patch, v.undo_attributes, v.temporary_permissions);
}
auto added_fields(MaybeConst<EntryDetails> auto& v) {
  return std::tie(v.checked_times, v.expected_may_be_stale, v.sample_names, v.wanted_name, v.excerpt,
                  v.before_commit);
}
auto stored_fields(MaybeConst<PlanEntry> auto& v) {
  return std::tie(v.action, v.type, v.from, v.slot, v.to, v.source, v.is_recursive, v.is_append_only,
                  v.details);
}
auto stored_fields(MaybeConst<DirectoryTime> auto& v) { return std::tie(v.directory, v.modified); }
auto stored_fields(MaybeConst<Problem> auto& v) { return std::tie(v.path, v.reason); }
auto stored_fields(MaybeConst<Plan> auto& v) { return std::tie(v.entries, v.last_closed_file, v.next_slot); }
auto added_fields(MaybeConst<Plan> auto& v) {
  return std::tie(v.last_close_order, v.removes_moved_sources, v.keep_until, v.old_directory_times, v.is_undo,
                  v.skipped, v.unpublished, v.adds_checksums, v.on_conflict, v.leaves_out_refused,
                  v.conflict_paths);
}

}  // namespace canny
