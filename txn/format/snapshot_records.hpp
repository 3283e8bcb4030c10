// The records of a snapshot, and the stored order of their fields. They are part of the format, so see
// doc/manifest.md before changing them.
#pragma once

#include "txn/format/frame.hpp"

namespace canny::snapshot {

constexpr std::string_view file_kind = "snapshot";
enum RecordType : uint8_t { start_record = 'T', inode_record = 'N', end_record = 'E', step_record = 'M' };

struct StartRecord {
  std::string transaction;
  InodeId next_id = no_inode;
  Timestamp started;
  std::string abandoned_by;  // the token of an owner who ships nothing more, and is about to exit
};

struct NameRecord {
  InodeId other = no_inode;  // its directory; or, in a list of those that are gone, its node
  std::string text;
  bool is_original = false;
  bool is_temp = false;
  bool unseen = false;
  bool is_origin = false;
};

struct PlaceRecord {
  InodeId directory = no_inode;
  std::string name;
};

struct RangeRecord {
  enum class Kind : uint8_t { original, local, both, staged, erased };
  uint64_t offset = 0;
  Kind kind = Kind::local;
  uint64_t segment = 0;  // the file that holds local bytes, or 0 if they are in `bytes`
  uint64_t segment_offset = 0;
  uint64_t length = 0;
  std::string bytes;
  std::vector<uint64_t> checksums;
  uint64_t bytes_before = 0;
  uint64_t bytes_after = 0;
};

struct ContentRecord {
  std::vector<RangeRecord> ranges;
  std::optional<uint64_t> cut;
  uint64_t staged_size = 0;
};

struct DirectoryStateRecord {
  bool is_probed = false;
  bool is_writable = false;
  bool has_default_acl = false;
  bool sets_group = false;
  bool sets_acl = false;
  bool needs_sync = false;
  std::optional<uint16_t> inherited_permissions;
};

struct ExtrasRecord {
  std::optional<std::string> link_text;
  std::optional<std::map<std::string, std::string>> xattrs;
  XattrChanges xattr_changes;
  std::optional<Attributes> first_seen;
};

struct StagingRecord {
  bool is_unsure = false;
  bool is_stale = false;
  bool is_replacement = false;
  bool was_hedged = false;
  uint32_t shipped_at_ms = 0;
  Duration transfer_time{};
};

struct WantedRecord {
  bool permissions = false;
  bool uid = false;
  bool gid = false;
  bool accessed = false;
  bool modified = false;
};

struct InodeRecord {
  InodeId id = no_inode;
  Attributes attributes;
  std::optional<Attributes> seen;
  std::optional<DirectoryStateRecord> dir;
  std::optional<ExtrasRecord> extras;
  StagingRecord staging;
  uint64_t closed_as = 0;
  uint16_t creation_mode = 0;
  WantedRecord wanted;
  bool is_edited = false;
  bool was_overwritten = false;
  bool is_direct = false;
  std::vector<NameRecord> names;
  std::vector<NameRecord> gone;
  std::optional<PlaceRecord> place;
  std::optional<PlaceRecord> destination;
  std::optional<ContentRecord> content;
  InodeId shard_of = no_inode;
  bool is_revalidated = true;
};

// Follows the end record, and replaces what the node's record says of its staged copy.
struct StepRecord {
  InodeId id = no_inode;
  std::optional<PlaceRecord> place;
  std::optional<PlaceRecord> destination;
  bool is_unsure = false;
};

auto stored_fields(MaybeConst<StartRecord> auto& v) { return std::tie(v.transaction, v.next_id); }
auto stored_fields(MaybeConst<NameRecord> auto& v) {
  return std::tie(v.other, v.text, v.is_original, v.is_temp, v.unseen, v.is_origin);
}
auto stored_fields(MaybeConst<PlaceRecord> auto& v) { return std::tie(v.directory, v.name); }
auto stored_fields(MaybeConst<RangeRecord> auto& v) {
  return std::tie(v.offset, v.kind, v.segment, v.segment_offset, v.length, v.bytes);
}
auto stored_fields(MaybeConst<ContentRecord> auto& v) { return std::tie(v.ranges, v.cut, v.staged_size); }
auto stored_fields(MaybeConst<DirectoryStateRecord> auto& v) {
  return std::tie(v.is_probed, v.is_writable, v.has_default_acl, v.sets_group, v.sets_acl, v.needs_sync);
}
auto stored_fields(MaybeConst<ExtrasRecord> auto& v) {
  return std::tie(v.link_text, v.xattrs, v.xattr_changes);
}
auto stored_fields(MaybeConst<StagingRecord> auto& v) {
  return std::tie(v.is_unsure, v.is_stale, v.is_replacement, v.was_hedged, v.shipped_at_ms, v.transfer_time);
}
auto stored_fields(MaybeConst<WantedRecord> auto& v) {
  return std::tie(v.permissions, v.uid, v.gid, v.accessed, v.modified);
}
auto stored_fields(MaybeConst<InodeRecord> auto& v) {
  return std::tie(v.id, v.attributes, v.seen, v.dir, v.extras, v.staging, v.closed_as, v.creation_mode,
                  v.wanted, v.is_edited, v.was_overwritten, v.is_direct, v.names, v.gone, v.place,
                  v.destination, v.content, v.shard_of);
}
auto stored_fields(MaybeConst<StepRecord> auto& v) {
  return std::tie(v.id, v.place, v.destination, v.is_unsure);
}

auto added_fields(MaybeConst<StartRecord> auto& v) { return std::tie(v.started, v.abandoned_by); }
auto added_fields(MaybeConst<RangeRecord> auto& v) {
  return std::tie(v.checksums, v.bytes_before, v.bytes_after);
}
auto added_fields(MaybeConst<DirectoryStateRecord> auto& v) { return std::tie(v.inherited_permissions); }
auto added_fields(MaybeConst<ExtrasRecord> auto& v) { return std::tie(v.first_seen); }
auto added_fields(MaybeConst<InodeRecord> auto& v) { return std::tie(v.is_revalidated); }

// The label's `abandoned_by`, from the first bytes of a snapshot. Empty if they cannot be read.
std::string decode_abandoned_by(std::string_view bytes);

}  // namespace canny::snapshot
