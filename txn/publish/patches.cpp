#include "txn/publish/patches.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "txn/api/report.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/id_map.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/kept_files.hpp"
#include "txn/storage/directory_cache.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

// On a full target, an undo deletes the reserve file. It then moves the saved bytes back in pieces of this
// size, which fit in the freed space.
constexpr uint64_t restore_piece_size = 64 * kib;
constexpr uint64_t reserve_size = 2 * restore_piece_size;
const std::string reserve_name = "reserve";

File open_entry(PlanProgress& progress, const EntryLocation& location, int flags) {
  return progress.open(location.directory)->open_own_file(location.name, flags);
}

// A patch may need many writes. If another process takes over meanwhile, this process must make no further
// write.
File open_to_patch(Manifest& manifest, PlanProgress& progress, EntryIndex index) {
  File file = open_entry(progress, progress.location(index), O_WRONLY);
  file.set_write_guard([&manifest] { manifest.confirm_ownership_if_expired(); });
  return file;
}

bool has_lost_data(PlanProgress& progress, const Patch& patch) {
  if (patch.written.empty()) return false;
  const DirectoryRef staged = progress.find(patch.data.directory);
  return !staged || !staged->at(patch.data.name).exists();
}

// This says what a file holds from the offset where an append starts. A process that does not use canny may
// append to the file too, especially between a crash and its recovery.
enum class Tail {
  absent,            // The file ends at the offset.
  ours,              // The file ends with some or all of the patch's bytes.
  ours_then_theirs,  // All of the patch's bytes are there, and other bytes follow them.
  theirs,            // The file has other bytes there, or it ends before the offset.
};

// A zero byte counts as one of the patch's bytes, because a power cut may keep a file's length but lose its
// data.
Tail tail_of(PlanProgress& progress, const EntryLocation& location, const Patch& patch, uint64_t start) {
  const uint64_t size = progress.open(location.directory)->at(location.name).stat(Freshness::fresh).size;
  if (size <= start) return size == start ? Tail::absent : Tail::theirs;
  const uint64_t length = patch.size + patch.shift - patch.old_size;
  if (patch.written.empty() || !progress.open(location.directory)->at(location.name).allows(R_OK)) {
    return size - start <= length ? Tail::ours : Tail::theirs;
  }
  const File file = open_entry(progress, location, O_RDONLY);
  const File data = open_entry(progress, patch.data, O_RDONLY);
  std::string found;
  std::string ours;
  for (uint64_t done = 0; done < std::min(length, size - start); done += found.size()) {
    found.assign(std::min(tuning::file_comparison_size, std::min(length, size - start) - done), '\0');
    ours = found;
    static_cast<void>(file.read(start + done, found) + data.read(patch.old_size - patch.shift + done, ours));
    if (!std::equal(found.begin(), found.end(), ours.begin(),
                    [](char a, char b) { return a == b || a == 0; }))
      return Tail::theirs;
  }
  return size - start <= length ? Tail::ours : Tail::ours_then_theirs;
}

// Returns the offset at which to write an append. Returns nothing if the append is complete and other bytes
// follow it.
std::optional<uint64_t> start_of_append(PlanProgress& progress, const EntryLocation& location,
                                        const Patch& patch) {
  const Tail tail = tail_of(progress, location, patch, patch.old_size);
  if (tail != Tail::theirs)
    return tail == Tail::ours_then_theirs ? std::nullopt : std::optional(patch.old_size);
  const uint64_t size = progress.open(location.directory)->at(location.name).stat().size;
  const uint64_t length = patch.size + patch.shift - patch.old_size;
  const bool ends_with_ours =
      size >= patch.old_size + length && tail_of(progress, location, patch, size - length) == Tail::ours;
  return ends_with_ours ? size - length : size;
}

// This finds a file that cannot be opened for writing before publishing begins, because the undo could not
// open it either. The mode of the user's own file is no obstacle, because open_own_file() overrides it.
void require_patchable(PlanProgress& progress, const Plan& plan, EntryIndex index) {
  const EntryLocation& location = plan.entries[index].from;
  const DirectoryRef parent = progress.open(location.directory);
  try {
    static_cast<void>(parent->open_file(location.name, O_WRONLY));
  } catch (const IoError& error) {
    if (error.code() != EACCES || parent->at(location.name).stat().uid != ::geteuid())
      throw error.restated("write", plan.path_of(location));
  }
}

void write_patch(const File& file, PlanProgress& progress, const Patch& patch, uint64_t start) {
  uint64_t size = start;
  const uint64_t shift = patch.shift + (start - patch.old_size);
  for (const Extent extent : patch.erased) {
    // A truncation makes a real hole even on a file system that cannot punch holes.
    const bool is_tail = extent.end() >= std::min(patch.size, patch.old_size);
    if (is_tail) {
      size = extent.offset;
      file.truncate(size);
    } else {
      file.zero_range(extent);
    }
  }
  if (!patch.written.empty()) {
    const File data = open_entry(progress, patch.data, O_RDONLY);
    for (const Extent extent : patch.written) file.overwrite_from(data, extent, extent.offset + shift);
    size = std::max(size, patch.written.back().end() + shift);
  }
  if (size != patch.size + shift) file.truncate(patch.size + shift);
}

// A write by root keeps the set-id bits. So if the job's write has cleared them, they must go before the new
// bytes arrive.
void drop_cleared_set_id(const File& file, const AttributeChange& wanted) {
  if (::geteuid() != 0 || !wanted.permissions) return;
  const Attributes now = file.metadata().stat();
  const uint32_t cleared = now.mode & (S_ISUID | S_ISGID) & ~*wanted.permissions;
  if (cleared != 0 && is_root_over(now)) file.metadata().set_permissions(now.permissions() & ~cleared);
}

bool frees_space(const Patch& patch) {
  return !patch.erased.empty() || (!patch.is_append && patch.size < patch.old_size);
}

void write_reserve(const Manifest& manifest) {
  File file = manifest.directory().open_file(reserve_name, O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
  file.write(0, std::string(reserve_size, 'r'));
  file.close();
}

void restore_size(Manifest& manifest, const Plan& plan, PlanProgress& progress, EntryIndex index) {
  const Patch& patch = *plan.entries[index].patch();
  const Tail tail =
      patch.is_append ? tail_of(progress, progress.location(index), patch, patch.old_size) : Tail::ours;
  if (tail == Tail::ours_then_theirs) {
    log::warning("{} keeps what was appended to it, since somebody else has appended more",
                 escape(plan.path_of(index)));
  }
  File file = open_entry(progress, progress.location(index),
                         tail == Tail::absent || tail == Tail::ours ? O_WRONLY : O_RDONLY);
  manifest.confirm_ownership_if_expired();
  if (tail == Tail::ours) file.truncate(patch.old_size);
  file.sync();
  file.close();
}

// Where the original had a hole, the undo file has a hole too, or has already ended.
void restore_extent(const File& file, const File& saved, Extent extent) {
  uint64_t restored = extent.offset;
  const uint64_t end = std::clamp(saved.metadata().stat().size, extent.offset, extent.end());
  for (const Extent data : saved.data_extents({extent.offset, end - extent.offset})) {
    if (restored < data.offset) file.zero_range({restored, data.offset - restored});
    file.overwrite_from(saved, data, data.offset);
    restored = data.end();
  }
  if (restored < extent.end()) file.zero_range({restored, extent.end() - restored});
}

// Restores an extent on a full target. It works backwards from the end. After each piece is synced in the
// original, it truncates the undo file, which frees the space for the next piece.
void move_extent_back(const File& file, const File& saved, Extent extent) {
  uint64_t end = extent.end();
  const auto move_from = [&](uint64_t start) {
    restore_extent(file, saved, {start, end - start});
    file.sync();
    saved.truncate(start);
    end = start;
  };
  const std::vector<Extent> data_extents = saved.data_extents(extent);
  for (const Extent data : boost::adaptors::reverse(data_extents)) {
    for (uint64_t left = data.length; left > 0;) {
      left -= std::min(left, restore_piece_size);
      move_from(data.offset + left);
    }
  }
  if (end > extent.offset) move_from(extent.offset);
}

enum class FreeSpace { some, none };

void restore_bytes(Manifest& manifest, const Plan& plan, PlanProgress& progress, EntryIndex index,
                   FreeSpace space) {
  const Patch& patch = *plan.entries[index].patch();
  if (patch.saved.empty()) return;
  const bool moves = space == FreeSpace::none && patch.is_undo_sized;
  File file = open_to_patch(manifest, progress, index);
  const File saved = manifest.directory().open_file(undo_data_name(index), moves ? O_RDWR : O_RDONLY);
  const uint64_t unrestored = patch.is_undo_sized ? saved.metadata().stat(Freshness::fresh).size : UINT64_MAX;
  std::vector<Extent> extents = patch.saved;
  std::ranges::sort(extents, std::greater(), &Extent::offset);
  for (Extent extent : extents) {
    if (extent.offset >= unrestored) continue;
    extent.length = std::min(extent.length, unrestored - extent.offset);
    if (moves) {
      move_extent_back(file, saved, extent);
    } else {
      restore_extent(file, saved, extent);
    }
  }
  file.sync();
  file.close();
}

}  // namespace

void save_undo_data(OpenTarget& target, const Manifest& manifest, const Plan& plan) {
  std::vector<EntryIndex> patched;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    if (plan.entries[index].patch() != nullptr) patched.push_back(index);
  }
  PlanProgress progress(target, plan);
  target.pool().for_each(patched.size(), [&](size_t i) {
    retry_transient(target.options(), [&] { require_patchable(progress, plan, patched[i]); });
  });
  std::erase_if(patched, [&](EntryIndex index) { return plan.entries[index].patch()->saved.empty(); });
  if (patched.empty()) return;
  target.pool().for_each(patched.size(), [&](size_t i) {
    const PlanEntry& entry = plan.entries[patched[i]];
    retry_transient(target.options(), [&] {
      const File original = open_entry(progress, entry.from, O_RDONLY);
      File saved = manifest.directory().open_file(undo_data_name(patched[i]), O_WRONLY | O_CREAT | O_TRUNC,
                                                  S_IRUSR | S_IWUSR);
      for (const Extent extent : entry.patch()->saved) saved.copy_from(original, extent, extent.offset);
      saved.truncate(std::ranges::max(entry.patch()->saved, {}, &Extent::offset).end());
      saved.sync();
      saved.close();
    });
  });
  if (std::ranges::any_of(patched,
                          [&](EntryIndex index) { return frees_space(*plan.entries[index].patch()); }))
    retry_transient(target.options(), [&] { write_reserve(manifest); });
  retry_transient(target.options(), [&] { manifest.directory().sync(); });
}

void apply_patch(Manifest& manifest, const Plan& plan, PlanProgress& progress, EntryIndex index) {
  const Patch& patch = *plan.entries[index].patch();
  try {
    const auto start =
        patch.is_append ? start_of_append(progress, progress.location(index), patch) : patch.old_size;
    File file = open_to_patch(manifest, progress, index);
    drop_cleared_set_id(file, plan.entries[index].details->new_attributes);
    if (start) write_patch(file, progress, patch, *start);
    file.sync();
    file.close();
  } catch (const IoError& error) {
    if (is_gone(error) && has_lost_data(progress, patch))
      throw DataLoss({Problem{plan.path_of(index), lost_new_version}});
    throw;
  }
}

std::vector<EntryIndex> unverifiable_appends(const Plan& plan, PlanProgress& progress,
                                             const std::vector<EntryIndex>& patched) {
  std::vector<EntryIndex> appends;
  for (const EntryIndex index : patched) {
    const Patch& patch = *plan.entries[index].patch();
    if (!patch.is_append || !has_lost_data(progress, patch)) continue;
    const EntryLocation& location = progress.location(index);
    if (progress.open(location.directory)->at(location.name).stat(Freshness::fresh).size > patch.old_size)
      appends.push_back(index);
  }
  return appends;
}

void delete_reserve(const Manifest& manifest) { manifest.directory().unlink(reserve_name); }

std::vector<EntryIndex> lost_undo_data(const Manifest& manifest, const Plan& plan) {
  std::set<std::string> names;
  ignore_missing([&] {
    for (DirectoryItem& item : manifest.directory().list()) names.insert(std::move(item.name));
  });
  std::vector<EntryIndex> lost;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    const Patch* patch = plan.entries[index].patch();
    if (patch != nullptr && !patch->saved.empty() && !names.contains(undo_data_name(index)))
      lost.push_back(index);
  }
  return lost;
}

void revert_patches(OpenTarget& target, Manifest& manifest, const Plan& plan, PlanProgress& progress,
                    const std::vector<EntryIndex>& patched) {
  const auto on_entry = [&](size_t i, const std::function<void(EntryIndex)>& step) {
    try {
      step(patched[i]);
    } catch (const IoError& error) {
      throw error.restated("restore", plan.path_of(patched[i]));
    }
  };
  const auto restore_with = [&](FreeSpace space) {
    return [&, space](EntryIndex index) { restore_bytes(manifest, plan, progress, index, space); };
  };
  // The sizes come first, so that the files that grew free their space before the files that shrank need it.
  target.pool().for_each(patched.size(), [&](size_t i) {
    on_entry(i, [&](EntryIndex index) { restore_size(manifest, plan, progress, index); });
  });
  try {
    target.pool().for_each(patched.size(), [&](size_t i) { on_entry(i, restore_with(FreeSpace::some)); });
  } catch (const IoError& error) {
    if (!error.is_out_of_space()) throw;
    delete_reserve(manifest);
    for (size_t i = 0; i < patched.size(); ++i) on_entry(i, restore_with(FreeSpace::none));
  }
}

}  // namespace canny
