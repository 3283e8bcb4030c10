// The stored order of each record's fields. It is part of the format: see doc/manifest.md before changing it.
#pragma once

#include "txn/manifest/codec.hpp"
#include "txn/manifest/records.hpp"

namespace canny {

auto members(MaybeConst<JobDescription> auto& v) {
  return std::tie(v.kind, v.command, v.directory, v.labels);
}
auto members(MaybeConst<Header> auto& v) {
  return std::tie(v.id, v.began, v.job, v.host, v.scratch, v.rescue, v.made_levels);
}
auto later_members(MaybeConst<Header> auto& v) {
  return std::tie(v.started, v.file_owner, v.rescue_inode, v.has_stage);
}
auto members(MaybeConst<DirectoryRecord> auto& v) { return std::tie(v.id, v.parent, v.name, v.holds_slots); }
auto members(MaybeConst<OutputRecord> auto& v) {
  return std::tie(v.id, v.parent, v.name, v.kind, v.mode, v.size, v.staged_in, v.staged_name, v.same_as,
                  v.is_patch, v.complete, v.shipped_at, v.transfer_time, v.hedged);
}
auto members(MaybeConst<Statistics> auto& v) {
  return std::tie(v.entries, v.removed, v.bytes, v.backlog_entries, v.backlog_bytes, v.drain_estimate,
                  v.scratch_bytes, v.peak_scratch_bytes, v.reclaimed_bytes, v.stalled, v.workers, v.hedges,
                  v.hedges_won, v.hedged_bytes, v.trouble);
}
auto members(MaybeConst<ProgressRecord> auto& v) { return std::tie(v.time, v.statistics); }

auto members(MaybeConst<Extent> auto& v) { return std::tie(v.offset, v.length); }
auto members(MaybeConst<Spot> auto& v) { return std::tie(v.directory, v.name); }
auto members(MaybeConst<Patch> auto& v) {
  return std::tie(v.data, v.written, v.erased, v.size, v.is_append, v.shift, v.old_size, v.saved);
}
auto later_members(MaybeConst<Patch> auto& v) { return std::tie(v.is_undo_sized); }
auto members(MaybeConst<FileTimes> auto& v) { return std::tie(v.modified, v.changed); }
auto members(MaybeConst<TimeChange> auto& v) { return std::tie(v.inode, v.before, v.after); }
auto members(MaybeConst<EntryDetails> auto& v) {
  return std::tie(v.seen, v.set, v.patch, v.restore, v.widened);
}
auto later_members(MaybeConst<EntryDetails> auto& v) {
  return std::tie(v.checked, v.seen_is_cached, v.sample_names);
}
auto members(MaybeConst<Entry> auto& v) {
  return std::tie(v.action, v.type, v.from, v.slot, v.to, v.source, v.unseen, v.appendable, v.details);
}
auto members(MaybeConst<Plan> auto& v) { return std::tie(v.entries, v.last, v.next_slot); }

}  // namespace canny
