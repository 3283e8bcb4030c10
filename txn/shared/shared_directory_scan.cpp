#include "txn/shared/shared_directory_scan.hpp"

#include <fcntl.h>

#include <cerrno>
#include <optional>
#include <utility>

#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/multinode_layout.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

SharedDirectoryScan::SharedDirectoryScan(OpenTarget& target, const DirectoryRef& shared, Syncing syncing)
    : target_(target), syncing_(syncing), cache_(0, shared) {
  retry_transient(target.options(),
                  [&] { entries_[0].attributes = shared->metadata().stat(Freshness::fresh); });
  // Each pass lists the entries of one level, which are those from `begin` to `end`, and so finds the next
  // level.
  size_t begin = 0;
  while (begin < entries_.size()) {
    const size_t end = entries_.size();
    list(begin, end);
    target.pool().for_each(entries_.size() - end, [&](size_t i) { stat_and_sync(end + i); });
    begin = end;
  }
}

std::string SharedDirectoryScan::path_of(size_t index) const {
  std::string path = entries_[index].name;
  for (size_t at = entries_[index].parent; at != 0; at = entries_[at].parent)
    path.insert(0, entries_[at].name + "/");
  return path;
}

std::vector<OutputRecord> SharedDirectoryScan::records(const std::string& transaction) const {
  std::vector<OutputRecord> all{
      {.id = shared_directory_inode, .name = shared_directory_name(transaction), .staged_in = root_inode}};
  for (size_t i = 1; i < entries_.size(); ++i) {
    const ScannedEntry& entry = entries_[i];
    if (entry.attributes.mode == 0) continue;
    all.push_back({.id = shared_directory_inode + i,
                   .parent = entry.parent == 0 ? root_inode : shared_directory_inode + entry.parent,
                   .name = entry.name,
                   .mode = entry.attributes.mode,
                   .size = entry.attributes.is_file() ? entry.attributes.size : 0,
                   .staged_in = shared_directory_inode + entry.parent,
                   .complete = syncing_ == Syncing::yes || !entry.attributes.is_file()});
  }
  return all;
}

DirectoryRef SharedDirectoryScan::open(size_t index) {
  DirectoryRef directory = cache_.open(
      index, [&](size_t each) { return entries_[each].parent; },
      [&](const Directory& parent, size_t each) { return parent.find_directory(entries_[each].name); });
  if (!directory) throw IoError(ENOENT, "open", path_of(index));
  return directory;
}

// The job may have made an entry inaccessible to its own user. The scan can skip such an entry, because the
// commit moves it together with its parent directory.
void SharedDirectoryScan::if_accessible(const std::function<void()>& action) const {
  try {
    retry_transient(target_.options(), action);
  } catch (const IoError& error) {
    if (error.code() != EACCES && error.code() != EPERM && error.code() != ENOENT) throw;
  }
}

void SharedDirectoryScan::list(size_t begin, size_t end) {
  std::vector<std::vector<DirectoryItem>> listings(end - begin);
  target_.pool().for_each(listings.size(), [&](size_t i) {
    if (!entries_[begin + i].attributes.is_directory()) return;
    const auto read = [&] {
      const DirectoryRef directory = open(begin + i);
      listings[i] = directory->list();
      if (syncing_ == Syncing::yes) directory->sync();
    };
    // No error is ignored at the top level, because an entry that is missed there would be deleted with the
    // shared directory.
    if (begin == 0) {
      retry_transient(target_.options(), read);
    } else {
      if_accessible(read);
    }
  });
  for (size_t parent = begin; parent < end; ++parent) {
    for (DirectoryItem& item : listings[parent - begin])
      entries_.push_back(
          {parent, parent == 0 ? entries_.size() : entries_[parent].top, std::move(item.name)});
  }
}

void SharedDirectoryScan::stat_and_sync(size_t index) {
  ScannedEntry& entry = entries_[index];
  std::optional<File> file;
  // As in list(), no error is ignored at the top level.
  if (entry.parent == 0) {
    retry_transient(target_.options(), [&] {
      entry.attributes = open(0)->at(entry.name).find(Freshness::fresh).value_or(Attributes{});
    });
  }
  if_accessible([&] {
    const DirectoryRef parent = open(entry.parent);
    if (entry.parent != 0) entry.attributes = parent->at(entry.name).stat(Freshness::fresh);
    if (entry.attributes.is_file() && syncing_ == Syncing::yes)
      file = parent->open_own_file(entry.name, O_RDONLY);
  });
  try {
    if (file) file->sync();
  } catch (const IoError& error) {
    throw Error(ErrorKind::io, "cannot keep all that the job wrote to " + escape(path_of(index)) + ": " +
                                   describe_errno(error.code()));
  }
}

}  // namespace canny
