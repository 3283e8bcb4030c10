// The records of a snapshot, and the stored order of their fields. The order is part of the format, so read
// doc/manifest.md before you change it.
//
// Most fields are copies of the fields with the same names in txn/tree/inode.hpp, directory_state.hpp,
// staging_state.hpp and file_content.hpp, which explain them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/base/basics.hpp"
#include "txn/format/codec.hpp"
#include "txn/format/frame.hpp"

namespace canny::snapshot {

constexpr std::string_view file_kind = "snapshot";
enum RecordType : uint8_t { start_record = 'T', inode_record = 'N', end_record = 'E', move_record = 'M' };

struct StartRecord {
  std::string transaction;
  InodeId next_id = no_inode;
  Timestamp started;
  // If the owner ships nothing more and is about to exit, this is its token. Otherwise this is empty.
  std::string abandoned_by;
};

struct DentryRecord {
  // In InodeRecord::names, this is the directory that holds the name. In InodeRecord::removed, it is the
  // inode that had the name.
  InodeId other = no_inode;
  std::string text;
  bool is_original = false;
  bool is_temp = false;
  bool is_recursive = false;
  bool is_original_dentry = false;  // The inode's `original.dentry` points to this dentry.
};

struct StagedLocationRecord {
  InodeId directory = no_inode;
  std::string name;
};

struct RangeRecord {
  enum class Kind : uint8_t { original, local, both, staged, erased };
  uint64_t offset = 0;
  Kind kind = Kind::local;
  uint64_t segment = 0;  // This file holds the local bytes. It is 0 if they are in `bytes`.
  uint64_t segment_offset = 0;
  uint64_t length = 0;
  std::string bytes;
  // The checksums cover whole chunks, which include `bytes_before` and `bytes_after` around the range.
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

struct RareFieldsRecord {
  std::optional<std::string> link_text;
  std::optional<std::map<std::string, std::string>> xattrs;
  XattrChanges xattr_changes;
  std::optional<Attributes> first_seen;
};

struct StagingRecord {
  bool may_not_exist = false;
  bool is_stale = false;
  bool is_replacement = false;
  bool was_hedged = false;
  uint32_t shipped_at_ms = 0;
  Duration transfer_time{};
};

struct DirtyAttributesRecord {
  bool permissions = false;
  bool uid = false;
  bool gid = false;
  bool accessed = false;
  bool modified = false;
};

struct InodeRecord {
  InodeId id = no_inode;
  Attributes attributes;
  std::optional<Attributes> original_attributes;
  std::optional<DirectoryStateRecord> dir;
  std::optional<RareFieldsRecord> rare;
  StagingRecord staging;
  uint64_t close_order = 0;
  uint16_t creation_mode = 0;
  DirtyAttributesRecord dirty;
  bool is_edited = false;
  bool was_overwritten = false;
  bool is_direct = false;
  std::vector<DentryRecord> names;
  std::vector<DentryRecord> removed;
  std::optional<StagedLocationRecord> location;
  std::optional<StagedLocationRecord> pending_rename;
  std::optional<ContentRecord> content;
  InodeId shard_of = no_inode;
  bool is_revalidated = true;
};

// Records of this type follow the end record. Each replaces what an InodeRecord says about the staged copy's
// location.
struct MoveRecord {
  InodeId id = no_inode;
  std::optional<StagedLocationRecord> location;
  std::optional<StagedLocationRecord> pending_rename;
  bool may_not_exist = false;
};

auto stored_fields(MaybeConst<StartRecord> auto& v) { return std::tie(v.transaction, v.next_id); }
auto stored_fields(MaybeConst<DentryRecord> auto& v) {
  return std::tie(v.other, v.text, v.is_original, v.is_temp, v.is_recursive, v.is_original_dentry);
}
auto stored_fields(MaybeConst<StagedLocationRecord> auto& v) { return std::tie(v.directory, v.name); }
auto stored_fields(MaybeConst<RangeRecord> auto& v) {
  return std::tie(v.offset, v.kind, v.segment, v.segment_offset, v.length, v.bytes);
}
auto stored_fields(MaybeConst<ContentRecord> auto& v) { return std::tie(v.ranges, v.cut, v.staged_size); }
auto stored_fields(MaybeConst<DirectoryStateRecord> auto& v) {
  return std::tie(v.is_probed, v.is_writable, v.has_default_acl, v.sets_group, v.sets_acl, v.needs_sync);
}
auto stored_fields(MaybeConst<RareFieldsRecord> auto& v) {
  return std::tie(v.link_text, v.xattrs, v.xattr_changes);
}
auto stored_fields(MaybeConst<StagingRecord> auto& v) {
  return std::tie(v.may_not_exist, v.is_stale, v.is_replacement, v.was_hedged, v.shipped_at_ms,
                  v.transfer_time);
}
auto stored_fields(MaybeConst<DirtyAttributesRecord> auto& v) {
  return std::tie(v.permissions, v.uid, v.gid, v.accessed, v.modified);
}
auto stored_fields(MaybeConst<InodeRecord> auto& v) {
  return std::tie(v.id, v.attributes, v.original_attributes, v.dir, v.rare, v.staging, v.close_order,
                  v.creation_mode, v.dirty, v.is_edited, v.was_overwritten, v.is_direct, v.names, v.removed,
                  v.location, v.pending_rename, v.content, v.shard_of);
}
auto stored_fields(MaybeConst<MoveRecord> auto& v) {
  return std::tie(v.id, v.location, v.pending_rename, v.may_not_exist);
}

auto added_fields(MaybeConst<StartRecord> auto& v) { return std::tie(v.started, v.abandoned_by); }
auto added_fields(MaybeConst<RangeRecord> auto& v) {
  return std::tie(v.checksums, v.bytes_before, v.bytes_after);
}
auto added_fields(MaybeConst<DirectoryStateRecord> auto& v) { return std::tie(v.inherited_permissions); }
auto added_fields(MaybeConst<RareFieldsRecord> auto& v) { return std::tie(v.first_seen); }
auto added_fields(MaybeConst<InodeRecord> auto& v) { return std::tie(v.is_revalidated); }

// Returns StartRecord::abandoned_by, given the first bytes of a snapshot. Returns an empty string if the
// bytes do not hold a complete start record in the current version.
std::string decode_abandoned_by(std::string_view bytes);

}  // namespace canny::snapshot
