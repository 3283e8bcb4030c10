#include "txn/publish/keep_old.hpp"

#include <fcntl.h>

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>
#include <map>
#include <set>

#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/kept_files.hpp"
#include "txn/publish/patches.hpp"
#include "txn/publish/record_published.hpp"

namespace canny {
namespace {

// The entry may be on another file system or under another project's quota, or be a directory that only its
// owner can move. A purge may also have deleted the manifest's directory.
bool is_refused_move(const IoError& error) {
  return error.is_out_of_space() || error.code() == EXDEV || error.code() == EACCES ||
         error.code() == EPERM || error.code() == EMLINK || error.code() == EBUSY || error.code() == ENOENT;
}

}  // namespace

void OldVersionKeeper::keep_files() {
  std::vector<EntryIndex> files;
  for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
    if (plan_.entries[index].is_old_version() && !plan_.entries[index].is_directory()) files.push_back(index);
  }
  keep(files);
}

// The deepest come first, because a slot cannot be found again once a directory above it has moved.
void OldVersionKeeper::keep_directories() {
  const std::vector<uint32_t> depth = plan_.depths(&PlanEntry::final_location, &PlanEntry::is_old_version);
  std::map<uint32_t, std::vector<EntryIndex>> batches;
  for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
    if (plan_.entries[index].is_old_version() && plan_.entries[index].is_directory())
      batches[depth[index]].push_back(index);
  }
  for (const auto& batch : boost::adaptors::reverse(batches)) keep(batch.second);
}

void OldVersionKeeper::keep(const std::vector<EntryIndex>& batch) {
  if (batch.empty()) return;
  target_.pool().for_each(batch.size(), [&](size_t i) {
    manifest_.confirm_ownership_if_expired();
    retry_transient(target_.options(), [&] { keep_one(batch[i]); });
  });
  std::set<EntryIndex> changed;
  for (const EntryIndex index : batch)
    changed.insert({plan_.entries[index].slot.directory, plan_.entries[index].from.directory});
  const std::vector directories(changed.begin(), changed.end());
  retry_transient(target_.options(), [&] { ignore_missing([&] { manifest_.directory().sync(); }); });
  target_.pool().for_each(directories.size(), [&](size_t i) {
    retry_transient(target_.options(), [&] {
      if (const DirectoryRef directory = progress_.find(directories[i])) directory->sync();
    });
  });
}

void OldVersionKeeper::keep_one(EntryIndex index) {
  const PlanEntry& entry = plan_.entries[index];
  const DirectoryRef parent = progress_.find(entry.slot.directory);
  if (!parent) return;
  try {
    parent->rename(entry.slot.name, manifest_.directory(), old_version_name(index));
  } catch (const IoError& error) {
    if (!is_refused_move(error)) throw;
    if (!parent->at(entry.slot.name).exists()) return;
    parent->rename(entry.slot.name, *progress_.open(entry.from.directory),
                   KeptName{manifest_.id(), plan_.keep_until, index}.text());
  }
}

std::vector<std::string> OldVersionKeeper::paths_in_place(const std::vector<DirectoryItem>& kept) const {
  std::set<std::string_view> names;
  for (const DirectoryItem& item : kept) names.insert(item.name);
  const std::vector<bool> remains = plan_.remaining();
  std::vector<std::string> paths;
  for (EntryIndex index = 0; index < plan_.entries.size(); ++index) {
    const PlanEntry& entry = plan_.entries[index];
    if (entry.is_old_version() && remains[entry.from.directory] && !names.contains(old_version_name(index)))
      paths.push_back(
          plan_.path_of({entry.from.directory, KeptName{manifest_.id(), plan_.keep_until, index}.text()}));
  }
  return paths;
}

void OldVersionKeeper::write_durably(const std::string& name, const std::string& bytes) {
  const std::string draft = name + ".draft";
  const Directory& directory = manifest_.directory();
  retry_transient(target_.options(), [&] {
    File file = directory.open_file(draft, O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
    file.write(0, bytes);
    file.sync();
    file.close();
    directory.rename(draft, directory, name);
    directory.sync();
  });
}

void OldVersionKeeper::record() {
  try {
    std::vector<DirectoryItem> kept;
    retry_transient(target_.options(), [&] {
      delete_reserve(manifest_);
      kept = manifest_.directory().list();
    });
    if (std::ranges::count(kept, published_name, &DirectoryItem::name) > 0) return;
    if (const std::vector<std::string> paths = paths_in_place(kept); !paths.empty())
      write_durably(in_place_name, encode_paths(paths));
    write_durably(published_name, encode_published(survey_published(target_, manifest_, plan_)));
  } catch (const IoError& error) {
    // The commit must be able to end on a full target, or nobody could delete the old versions to make room.
    if (!error.is_out_of_space() && error.code() != ENOENT) throw;
    log::warning("{}; the old versions are kept, but an undo will need --on-conflict=mine", error.what());
  }
}

}  // namespace canny
