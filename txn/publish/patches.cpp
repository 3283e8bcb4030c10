#include "txn/publish/patches.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>
#include <set>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

// On a full target, saved bytes move back in steps of this size, through the space that the reserve frees.
constexpr uint64_t restore_step = 64 * kib;
constexpr uint64_t reserve_size = 2 * restore_step;
const std::string reserve_name = "reserve";

std::string undo_name(EntryIndex index) { return "undo-" + std::to_string(index); }

File open_entry(PlanProgress& progress, const EntryLocation& location, int flags) {
  return progress.open(location.directory)->open_own_file(location.name, flags);
}

// A patch may take many calls, and an owner that was displaced meanwhile must make no more of them.
File open_to_patch(Manifest& manifest, PlanProgress& progress, EntryIndex index) {
  File file = open_entry(progress, progress.location(index), O_WRONLY);
  file.set_write_guard([&manifest] { manifest.confirm_after_pause(); });
  return file;
}

bool has_lost_data(PlanProgress& progress, const Patch& patch) {
  if (patch.written.empty()) return false;
  const DirectoryRef staged = progress.find(patch.data.directory);
  return !staged || !staged->at(patch.data.name).exists();
}

// Somebody who does not use canny may append too, above all between a crash and its recovery.
enum class Tail { absent, ours, ours_then_theirs, theirs };

// Zeros count as ours: a power cut may keep a file's length and lose its bytes.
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
    found.assign(std::min(1 * mib, std::min(length, size - start) - done), '\0');
    ours = found;
    static_cast<void>(file.read(start + done, found) + data.read(patch.old_size - patch.shift + done, ours));
    if (!std::equal(found.begin(), found.end(), ours.begin(),
                    [](char a, char b) { return a == b || a == 0; }))
      return Tail::theirs;
  }
  return size - start <= length ? Tail::ours : Tail::ours_then_theirs;
}

// Where an append is to go on, or nothing if it is whole.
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

// A file that cannot be opened for the patch could not be opened for undoing it either.
void require_patchable(PlanProgress& progress, const Plan& plan, EntryIndex index) {
  const EntryLocation& location = plan.entries[index].from;
  const DirectoryRef parent = progress.open(location.directory);
  try {
    static_cast<void>(parent->open_file(location.name, O_WRONLY));
  } catch (const IoError& error) {
    if (error.code() != EACCES || parent->at(location.name).stat().uid != ::geteuid())
      throw IoError(error.code(), "write", plan.path_of(location));
  }
}

void write_patch(const File& file, PlanProgress& progress, const Patch& patch, uint64_t start) {
  uint64_t size = start;
  const uint64_t shift = patch.shift + (start - patch.old_size);
  for (const Extent extent : patch.erased) {
    // Cutting makes a true hole even where punching cannot.
    const bool is_tail = extent.end() >= std::min(patch.size, patch.old_size);
    is_tail ? file.truncate(size = extent.offset) : file.erase(extent);
  }
  if (!patch.written.empty()) {
    const File data = open_entry(progress, patch.data, O_RDONLY);
    for (const Extent extent : patch.written) file.overwrite_from(data, extent, extent.offset + shift);
    size = std::max(size, patch.written.back().end() + shift);
  }
  if (size != patch.size + shift) file.truncate(patch.size + shift);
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
  manifest.confirm_after_pause();
  if (tail == Tail::ours) file.truncate(patch.old_size);
  file.sync();
  file.close();
}

// The saved file has a hole, or has ended, where the original had a hole.
void restore_extent(const File& file, const File& saved, Extent extent) {
  uint64_t restored = extent.offset;
  const uint64_t end = std::clamp(saved.metadata().stat().size, extent.offset, extent.end());
  for (const Extent data : saved.data_within({extent.offset, end - extent.offset})) {
    if (restored < data.offset) file.erase({restored, data.offset - restored});
    file.overwrite_from(saved, data, data.offset);
    restored = data.end();
  }
  if (restored < extent.end()) file.erase({restored, extent.end() - restored});
}

// Goes from the end backwards, and cuts off the saved file what is safely back in the original.
void move_extent_back(const File& file, const File& saved, Extent extent) {
  uint64_t end = extent.end();
  const auto move_from = [&](uint64_t start) {
    restore_extent(file, saved, {start, end - start});
    file.sync();
    saved.truncate(start);
    end = start;
  };
  const std::vector<Extent> parts = saved.data_within(extent);
  for (const Extent data : boost::adaptors::reverse(parts)) {
    for (uint64_t left = data.length; left > 0;) {
      left -= std::min(left, restore_step);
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
  const File saved = manifest.directory().open_file(undo_name(index), moves ? O_RDWR : O_RDONLY);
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
    const Entry& entry = plan.entries[patched[i]];
    retry_transient(target.options(), [&] {
      const File original = open_entry(progress, entry.from, O_RDONLY);
      File saved = manifest.directory().open_file(undo_name(patched[i]), O_WRONLY | O_CREAT | O_TRUNC,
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

std::vector<EntryIndex> lost_undo_data(const Manifest& manifest, const Plan& plan) {
  std::set<std::string> names;
  ignore_missing([&] {
    for (DirectoryItem& item : manifest.directory().list()) names.insert(std::move(item.name));
  });
  std::vector<EntryIndex> lost;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    const Patch* patch = plan.entries[index].patch();
    if (patch != nullptr && !patch->saved.empty() && !names.contains(undo_name(index))) lost.push_back(index);
  }
  return lost;
}

void revert_patches(OpenTarget& target, Manifest& manifest, const Plan& plan, PlanProgress& progress,
                    const std::vector<EntryIndex>& patched) {
  const auto on_entry = [&](size_t i, const std::function<void(EntryIndex)>& step) {
    try {
      step(patched[i]);
    } catch (const IoError& error) {
      throw IoError(error.code(), "restore", plan.path_of(patched[i]));
    }
  };
  const auto restore_with = [&](FreeSpace space) {
    return [&, space](EntryIndex index) { restore_bytes(manifest, plan, progress, index, space); };
  };
  // The files that grew give their space back before those that shrank need theirs.
  target.pool().for_each(patched.size(), [&](size_t i) {
    on_entry(i, [&](EntryIndex index) { restore_size(manifest, plan, progress, index); });
  });
  try {
    target.pool().for_each(patched.size(), [&](size_t i) { on_entry(i, restore_with(FreeSpace::some)); });
  } catch (const IoError& error) {
    if (!error.is_out_of_space()) throw;
    manifest.directory().unlink(reserve_name);
    for (size_t i = 0; i < patched.size(); ++i) on_entry(i, restore_with(FreeSpace::none));
  }
}

}  // namespace canny
