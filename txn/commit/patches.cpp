#include "txn/commit/patches.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

std::string undo_name(EntryIndex index) { return "undo-" + std::to_string(index); }

File open_entry(Layout& layout, const Spot& spot, int flags) {
  return layout.open(spot.directory)->open_own_file(spot.name, flags);
}

// Somebody who does not use canny may append too, above all between a crash and its recovery.
enum class Tail { absent, ours, ours_then_theirs, theirs };

// Zeros count as ours: a power cut may keep a file's length and lose its bytes.
Tail tail_of(Layout& layout, const Spot& spot, const Patch& patch, uint64_t start) {
  const uint64_t size = layout.open(spot.directory)->at(spot.name).stat(Freshness::fresh).size;
  if (size <= start) return size == start ? Tail::absent : Tail::theirs;
  const uint64_t length = patch.size + patch.shift - patch.old_size;
  if (patch.written.empty() || !layout.open(spot.directory)->at(spot.name).allows(R_OK)) {
    return size - start <= length ? Tail::ours : Tail::theirs;
  }
  const File file = open_entry(layout, spot, O_RDONLY);
  const File data = open_entry(layout, patch.data, O_RDONLY);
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
std::optional<uint64_t> start_of_append(Layout& layout, const Spot& spot, const Patch& patch) {
  const Tail tail = tail_of(layout, spot, patch, patch.old_size);
  if (tail != Tail::theirs)
    return tail == Tail::ours_then_theirs ? std::nullopt : std::optional(patch.old_size);
  const uint64_t size = layout.open(spot.directory)->at(spot.name).stat().size;
  const uint64_t length = patch.size + patch.shift - patch.old_size;
  const bool ends_with_ours =
      size >= patch.old_size + length && tail_of(layout, spot, patch, size - length) == Tail::ours;
  return ends_with_ours ? size - length : size;
}

// A file that cannot be opened for the patch could not be opened for undoing it either.
void require_patchable(Layout& layout, const Plan& plan, EntryIndex index) {
  const Spot& spot = plan.entries[index].from;
  const SharedDirectory parent = layout.open(spot.directory);
  try {
    static_cast<void>(parent->open_file(spot.name, O_WRONLY));
  } catch (const IoError& error) {
    if (error.code() != EACCES || parent->at(spot.name).stat().uid != ::geteuid())
      throw IoError(error.code(), "write", plan.path_of(spot));
  }
}

void write_patch(const File& file, Layout& layout, const Patch& patch, uint64_t start) {
  uint64_t size = start;
  const uint64_t shift = patch.shift + (start - patch.old_size);
  for (const Extent extent : patch.erased) {
    // Cutting makes a true hole even where punching cannot.
    const bool is_tail = extent.end() >= std::min(patch.size, patch.old_size);
    is_tail ? file.truncate(size = extent.offset) : file.erase(extent);
  }
  if (!patch.written.empty()) {
    const File data = open_entry(layout, patch.data, O_RDONLY);
    for (const Extent extent : patch.written) file.overwrite_from(data, extent, extent.offset + shift);
    size = std::max(size, patch.written.back().end() + shift);
  }
  if (size != patch.size + shift) file.truncate(patch.size + shift);
}

}  // namespace

void save_undo_data(Site& site, const Manifest& manifest, const Plan& plan) {
  std::vector<EntryIndex> patched;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    if (plan.entries[index].patch() != nullptr) patched.push_back(index);
  }
  Layout layout(site, plan);
  site.pool().for_each(patched.size(), [&](size_t i) {
    persist(site.target(), [&] { require_patchable(layout, plan, patched[i]); });
  });
  std::erase_if(patched, [&](EntryIndex index) { return plan.entries[index].patch()->saved.empty(); });
  if (patched.empty()) return;
  site.pool().for_each(patched.size(), [&](size_t i) {
    const Entry& entry = plan.entries[patched[i]];
    persist(site.target(), [&] {
      const File original = open_entry(layout, entry.from, O_RDONLY);
      File saved = manifest.directory().open_file(undo_name(patched[i]), O_WRONLY | O_CREAT | O_TRUNC,
                                                  S_IRUSR | S_IWUSR);
      for (const Extent extent : entry.patch()->saved) saved.copy_from(original, extent, extent.offset);
      saved.sync();
      saved.close();
    });
  });
  persist(site.target(), [&] { manifest.directory().sync(); });
}

void apply_patch(const Plan& plan, Layout& layout, EntryIndex index) {
  const Patch& patch = *plan.entries[index].patch();
  const auto start = patch.is_append ? start_of_append(layout, layout.spot(index), patch) : patch.old_size;
  File file = open_entry(layout, layout.spot(index), O_WRONLY);
  if (start) write_patch(file, layout, patch, *start);
  file.sync();
  file.close();
}

void revert_patch(const Manifest& manifest, const Plan& plan, Layout& layout, EntryIndex index) {
  const Patch& patch = *plan.entries[index].patch();
  const Tail tail = patch.is_append ? tail_of(layout, layout.spot(index), patch, patch.old_size) : Tail::ours;
  if (tail == Tail::ours_then_theirs) {
    log::warning("{} keeps what was appended to it, since somebody else has appended more",
                 escape(plan.path_of(index)));
  }
  File file = open_entry(layout, layout.spot(index),
                         tail == Tail::absent || tail == Tail::ours ? O_WRONLY : O_RDONLY);
  if (tail == Tail::ours) file.truncate(patch.old_size);
  if (!patch.saved.empty()) {
    const File saved = manifest.directory().open_file(undo_name(index), O_RDONLY);
    for (const Extent extent : patch.saved) {
      uint64_t restored = extent.offset;
      const uint64_t end = std::clamp(saved.inode().stat().size, extent.offset, extent.end());
      for (const Extent data : saved.data_within({extent.offset, end - extent.offset})) {
        if (restored < data.offset) file.erase({restored, data.offset - restored});
        file.overwrite_from(saved, data, data.offset);
        restored = data.end();
      }
      if (restored < extent.end()) file.erase({restored, extent.end() - restored});
    }
  }
  file.sync();
  file.close();
}

}  // namespace canny
