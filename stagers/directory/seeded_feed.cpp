#include "stagers/directory/seeded_feed.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <utility>

#include "stagers/directory/attribute_feed.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/log.hpp"

namespace canny::directory {
namespace {

// An append makes the commit copy the new bytes once more. A replacement from scratch ships the old bytes
// again, and one from the shared directory is only a rename.
bool is_cheaper_to_replace(const SeededEntry& seeded, uint64_t size, Place place) {
  const uint64_t replacement_cost = place == Place::scratch ? seeded.size : 0;
  return seeded.is_replaceable && size > seeded.size + std::max(tuning::max_cheap_append, replacement_cost);
}

// The owner of a foreign entry's copy has the permissions that this user has on the original.
bool may_touch_original(const SeededEntry& seeded) {
  if (!seeded.is_foreign || (seeded.attributes.mode & S_IWUSR) != 0) return true;
  static std::once_flag once;
  std::call_once(once, [] {
    log::warning("an entry that is not yours, and is read-only for you, keeps its own times");
  });
  return false;
}

// A new entry moves its directory's mtime and ctime together, as the commit will. A touch moves the atime
// too.
bool has_set_mtime(const SeededEntry& seeded, const Attributes& now) {
  const bool has_moved = now.modified != seeded.attributes.modified;
  if (!now.is_directory()) return seeded.is_edited || (has_moved && may_touch_original(seeded));
  if (seeded.is_foreign || now.changed == seeded.copied_at) return false;
  if (now.modified == now.changed) return !seeded.has_new_names && now.accessed == now.modified;
  return has_moved || seeded.has_new_names;
}

// A read moves the atime too, and is no change.
bool has_set_atime(const SeededEntry& seeded, const Attributes& now) {
  if (seeded.is_foreign || now.changed == seeded.copied_at || now.accessed == seeded.attributes.accessed)
    return false;
  if (now.accessed == now.changed) return !seeded.has_new_names;
  constexpr int64_t max_clock_skew = 60;
  return now.accessed < seeded.copied_at || now.accessed.seconds > Timestamp::now().seconds + max_clock_skew;
}

// A copy that has its old bytes and a new mtime may have been touched, or written again. Only a rewrite makes
// the commit check that nobody else has changed the bytes. So this assumes a touch only where the job could
// not have written, or where the atime points to a touch and a rewrite would be slow, or could fail with
// ETXTBSY.
bool may_have_been_rewritten(const SeededEntry& seeded, const Attributes& now) {
  if (now.size == 0 || now.modified == seeded.attributes.modified) return false;
  const uint32_t either_mode = seeded.attributes.mode | now.mode;
  const bool is_writable = seeded.is_foreign ? (seeded.attributes.mode & S_IWUSR) != 0
                                             : (either_mode & S_IWUSR) != 0 || ::geteuid() == 0;
  if (!is_writable) return false;
  const bool is_program = (either_mode & (S_IXUSR | S_IXGRP | S_IXOTH)) != 0;
  const bool is_costly = now.size > tuning::max_cheap_append || (is_program && !seeded.is_replaceable);
  return !is_costly || now.accessed != now.modified;
}

void one_by_one(size_t count, const std::function<void(size_t)>& task) {
  for (size_t i = 0; i < count; ++i) task(i);
}

}  // namespace

bool SeededFeed::is_same_inode(const FedEntry& entry, const Location& where, const Attributes& found) {
  const activity::CallRoleScope role(where.call_role());
  return found.changed == entry.seeded->copied_at ||
         entry.seeded->is_same_inode(where.open(O_PATH).file, found);
}

void SeededFeed::note_found(FedEntry& entry, const Attributes& found, JobState job) {
  SeededEntry& seeded = *entry.seeded;
  entry.seen = found;
  if (job == JobState::ended || !found.is_file() || !seeded.is_replaceable) return;
  if (found.size == seeded.size && found.modified == seeded.attributes.modified) return;
  if (found.size >= seeded.size && !is_cheaper_to_replace(seeded, found.size, Place::scratch)) {
    // A file that keeps growing is not read again and again.
    if (seeded.has_kept_bytes) return;
    const activity::CallRoleScope role(entry.location->call_role());
    const File file = entry.location->open(O_RDONLY).file;
    seeded.has_kept_bytes = seeded.compare(file, found.size, one_by_one) != ContentChange::rewritten;
    if (seeded.has_kept_bytes) return;
  }
  begin_rewrite(entry, found);
  entry_feed_.update(entry, found, job);
}

// From here on, EntryFeed treats the file like a new one. The mode comes first, since it may be narrower.
void SeededFeed::begin_rewrite(FedEntry& entry, const Attributes& found) {
  Attributes attributes = found;
  Xattrs xattrs = entry.seeded->xattrs;
  remove_privileges(attributes, xattrs);
  apply_supported(workspace_, entry.id, entry.seeded->take_change(attributes, std::move(xattrs)));
  workspace_.resize(entry.id, 0);
  entry.seeded->is_edited = true;
  entry.source = std::make_shared<FileSource>(entry.location);
  entry.seen.size = 0;
}

SeededFeed::Identity SeededFeed::examine(FedEntry& entry, const Directory& parent, const std::string& name,
                                         const Attributes& found, const ForEach& for_each) const {
  SeededEntry& seeded = *entry.seeded;
  const Place place = entry.location->place();
  if (trusts_times_ && !entry.source && EntryFeed::is_unchanged(seeded.attributes, found))
    return Identity::same_entry;
  if (!seeded.is_same_inode(parent.open_file(name, O_PATH), found)) return Identity::other_entry;
  if (entry.source) return Identity::same_entry;
  if (found.is_symlink()) {
    seeded.examination.emplace();
    const bool has_same_text = hash_of(parent.read_link(name).value_or("")) == seeded.hashes.front();
    return has_same_text ? Identity::same_entry : Identity::other_entry;
  }

  Examination examination;
  if (found.is_file()) {
    const bool is_readable = (found.mode & S_IRUSR) != 0;
    if (!is_readable) parent.at(name).set_permissions(found.permissions() | S_IRUSR);
    const File file = parent.open_file(name, O_RDONLY);
    // Another node may have written within the tick in which this client cached the pages.
    if (place == Place::target) file.drop_cache({0, seeded.size});
    examination.content = seeded.compare(file, found.size, for_each);
    if (examination.content == ContentChange::appended && is_cheaper_to_replace(seeded, found.size, place))
      examination.content = ContentChange::rewritten;
    if (examination.content == ContentChange::none && may_have_been_rewritten(seeded, found))
      examination.content = ContentChange::rewritten;
    if (examination.content == ContentChange::rewritten && place == Place::target && seeded.is_replaceable &&
        is_readable)
      return Identity::replacement;
  }
  examination.xattrs = xattrs_.read(parent.at(name), found);
  seeded.examination = std::move(examination);
  return Identity::same_entry;
}

void SeededFeed::prepare_directory(FedEntry& directory) {
  if (!directory.seeded) return;
  SeededEntry& seeded = *directory.seeded;
  seeded.has_new_names = true;
  constexpr uint32_t writable = S_IWUSR | S_IXUSR;
  if (seeded.is_foreign || seeded.is_unlocked || ::geteuid() == 0 ||
      (seeded.attributes.mode & writable) == writable)
    return;
  workspace_.set_attributes(directory.id, {.permissions = seeded.attributes.permissions() | writable});
  seeded.is_unlocked = true;
}

void SeededFeed::finish(FedEntry& entry) {
  SeededEntry& seeded = *entry.seeded;
  const Attributes now = entry.seen;
  if (!seeded.examination && !seeded.is_unlocked) return;
  Examination examination =
      std::exchange(seeded.examination, {}).value_or(Examination{.xattrs = seeded.xattrs});
  if (examination.content == ContentChange::rewritten && entry.location->place() == Place::scratch) {
    begin_rewrite(entry, now);
    entry_feed_.update(entry, now, JobState::ended);
    return;
  }
  seeded.is_edited = examination.content != ContentChange::none;
  const bool sets_mtime = has_set_mtime(seeded, now);
  const bool sets_atime = has_set_atime(seeded, now);
  AttributeChange change = seeded.take_change(now, std::move(examination.xattrs));
  if (seeded.is_unlocked && !change.permissions) change.permissions = now.permissions();
  apply_supported(workspace_, entry.id, std::move(change));
  seeded.is_incomplete = seeded.is_edited;
  if (examination.content == ContentChange::rewritten) workspace_.resize(entry.id, 0);
  if (seeded.is_edited) feed_bytes(entry, examination.content == ContentChange::appended ? seeded.size : 0);
  workspace_.set_attributes(entry.id, {.accessed = sets_atime ? std::optional(now.accessed) : std::nullopt,
                                       .modified = sets_mtime ? std::optional(now.modified) : std::nullopt});
  seeded.is_incomplete = false;
}

// Feeds the file's bytes from `start` to its end.
void SeededFeed::feed_bytes(FedEntry& entry, uint64_t start) {
  const Attributes& now = entry.seen;
  const OpenFile output = workspace_.open(entry.id, Access::append);
  const activity::CallRoleScope role(entry.location->call_role());
  const File file = entry.location->open(O_RDONLY).file;
  if (entry.location->place() == Place::scratch) {
    entry.source = std::make_shared<FileSource>(entry.location, start);
    entry.source->feed(entry.source->find_changes(file, now, FileSource::Compare::layout), now, &output);
    workspace_.grow(entry.id, now.size);
  } else {
    copy_bytes(entry, start, file, output);
  }
}

// The bytes pass through scratch, because canny must be able to save them without the target. The hashes come
// from the same reads, so they describe what a checkpoint publishes even if the file is changing.
void SeededFeed::copy_bytes(FedEntry& entry, uint64_t start, const File& file, const OpenFile& output) {
  SeededEntry& seeded = *entry.seeded;
  const uint64_t size = entry.seen.size;
  file.drop_cache({start, size - start});
  seeded.hashes.resize(chunk_count(start));
  std::string bytes;
  for (const Extent data : file.data_extents({start, size - start})) {
    for (uint64_t at = data.offset; at < data.end();) {
      const uint64_t chunk = at / tuning::seed_chunk_size;
      const uint64_t offset = chunk * tuning::seed_chunk_size;
      bytes.resize(std::min(tuning::seed_chunk_size, size - offset));
      if (file.read(offset, bytes) != bytes.size()) throw IoError(ENODATA, "read", entry.location->path());
      const uint64_t end = std::min(offset + bytes.size(), data.end());
      output.write(at, std::string_view(bytes).substr(at - offset, end - at));
      seeded.hashes.resize(chunk + 1);
      seeded.hashes[chunk] = hash_of(bytes);
      at = end;
    }
  }
  seeded.hashes.resize(chunk_count(size));
  seeded.size = size;
  workspace_.grow(entry.id, size);
}

std::unique_ptr<SeededEntry> SeededFeed::describe_new(const FedEntry& entry, const Attributes& found) {
  auto seeded = std::make_unique<SeededEntry>();
  seeded->attributes = found;
  seeded->is_replaceable = found.uid == ::geteuid();
  if (found.is_symlink()) {
    seeded->hashes = {hash_of(workspace_.read_link(entry.id))};
  } else {
    seeded->xattrs = xattrs_in(workspace_, entry.id);
    std::erase_if(seeded->xattrs,
                  [](const auto& xattr) { return !is_set_by_job(xattr.first, Place::target); });
  }
  return seeded;
}

void SeededFeed::expect_bytes(FedEntry& entry, const Attributes& found) {
  entry.seen = found;
  entry.seeded = describe_new(entry, found);
  entry.seeded->is_incomplete = true;
  entry.seeded->examination = {ContentChange::rewritten, entry.seeded->xattrs};
}

void SeededFeed::restart(FedEntry& entry, bool is_in_writable_directory) {
  if (!entry.seeded) entry.seeded = describe_new(entry, entry.seen);
  SeededEntry& seeded = *entry.seeded;
  if (seeded.generation == 0) seeded.generation = generation_of(entry.location->open(O_PATH).file);
  seeded.copied_at = entry.seen.changed;
  seeded.is_replaceable = seeded.is_replaceable && entry.seen.links == 1 && is_in_writable_directory;
  seeded.is_edited = seeded.has_new_names = seeded.is_unlocked = false;
}

}  // namespace canny::directory
