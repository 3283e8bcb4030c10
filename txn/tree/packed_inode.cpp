#include "txn/tree/packed_inode.hpp"

#include <cstring>
#include <tuple>

#include "txn/format/codec.hpp"
#include "txn/tree/inode.hpp"

namespace canny {
namespace {

// These are the fields that every packed inode keeps. The encoding never leaves the process.
auto packed_fields(MaybeConst<Inode> auto& inode) REQUIRES(tree_mutex) {
  return std::tie(inode.id, inode.attributes, inode.original.attributes, inode.original.is_revalidated,
                  inode.original.was_refreshed, inode.change.close_order, inode.change.sequence,
                  inode.change.creation_mode, inode.change.was_overwritten, inode.references.pins,
                  inode.staging.generation, inode.staging.is_stale, inode.transfer_stats.transfer_time,
                  inode.transfer_stats.shipped_at_ms);
}

auto packed_fields(MaybeConst<RareFields> auto& rare) {
  return std::tie(rare.link_text, rare.xattrs, rare.xattr_changes, rare.checksum.sha256);
}

// `granted` is left out, because the server can be asked again.
bool has_only_packed_fields(const RareFields& rare) {
  return !rare.first_seen && !rare.open_original && !rare.open_staged && rare.tail.empty() &&
         rare.hedge_partner == no_inode && !rare.base_location && !rare.checksum.running;
}

bool is_idle(const Inode& inode) REQUIRES(tree_mutex) {
  const ScheduleState& schedule = inode.schedule;
  return inode.references.opens == 0 && inode.references.pointers == 0 && !schedule.is_queued &&
         !schedule.is_busy && !schedule.has_flush_timer && !schedule.is_flush_due;
}

// The plan has an entry for a file that was only appended to, and the manifest gets a second record of a
// hedged file. Both are made from unpacked inodes.
bool is_staged_in_place(const Inode& inode) REQUIRES(tree_mutex) {
  const StagingState& staging = inode.staging;
  const Dentry& name = *inode.names;
  const bool is_stale = staging.is_stale && (inode.is_file() || !inode.dirty_attributes().empty());
  return !name.directory->is_old() && staging.location.directory == name.directory &&
         staging.location.name == name.text && !staging.pending_rename && !staging.may_not_exist &&
         !is_stale && inode.change.was_overwritten && !inode.transfer_stats.was_hedged;
}

}  // namespace

bool PackedInode::is_possible(const Inode& inode) {
  const Dentry* name = inode.names;
  if (inode.dir || name == nullptr || name->next != nullptr || name->is_temp) return false;
  if (inode.content || inode.change.is_direct || !is_idle(inode)) return false;
  if (inode.rare && !has_only_packed_fields(*inode.rare)) return false;
  if (!inode.is_old()) return !inode.original.attributes && is_staged_in_place(inode);
  return !inode.change.is_touched && !inode.original.is_linked && inode.original.dentry == name;
}

PackedInode::PackedInode(const Inode& inode) {
  std::string fields;
  Encoder encoder(fields);
  const auto put = [&](const auto&... field) { (encoder.put(field), ...); };
  put(inode.names->directory->id);
  std::apply(put, packed_fields(inode));
  const DirtyAttributes& dirty = inode.change.dirty;
  put(dirty.permissions, dirty.uid, dirty.gid, dirty.accessed, dirty.modified, inode.rare != nullptr);
  if (inode.rare) std::apply(put, packed_fields(*inode.rare));

  const std::string_view text = inode.names->text;
  const auto length = static_cast<uint32_t>(fields.size());
  bytes_ = std::make_unique<char[]>(text.size() + 1 + sizeof length + length);
  text.copy(bytes_.get(), text.size());
  std::memcpy(&bytes_[text.size() + 1], &length, sizeof length);
  fields.copy(&bytes_[text.size() + 1 + sizeof length], length);
}

std::string_view PackedInode::encoded_fields() const {
  const size_t start = name().size() + 1;
  uint32_t length = 0;
  std::memcpy(&length, &bytes_[start], sizeof length);
  return {&bytes_[start + sizeof length], length};
}

InodeId PackedInode::directory_id() const {
  return Decoder(encoded_fields(), format_version).take<InodeId>();
}

void PackedInode::unpack(Inode& inode, Inode& directory) const {
  Decoder decoder(encoded_fields(), format_version);
  decoder.take<InodeId>();  // This is the id of the directory.
  const auto get = [&](auto&... field) { (decoder.get(field), ...); };
  const auto flag = [&] { return decoder.take<bool>(); };
  std::apply(get, packed_fields(inode));
  inode.change.dirty = {flag(), flag(), flag(), flag(), flag()};
  if (flag()) std::apply(get, packed_fields(inode.rare_fields()));
  if (inode.original.attributes) return;
  inode.change.is_touched = true;
  inode.staging.location = {&directory, std::string(name())};
}

}  // namespace canny
