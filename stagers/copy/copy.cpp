#include "stagers/copy/copy.hpp"

#include <fmt/core.h>

#include <cerrno>

#include "stagers/common/paths.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

constexpr uint64_t stat_block_size = 512;  // The unit of st_blocks.

void check_replaceable(const TreeBuilder& builder, const SourceEntry& source, const TreeLocation& location) {
  if (!location.existing || (source.is_directory() && location.has_directory())) return;
  if (location.existing->is_new) {
    throw Error(ErrorKind::usage, fmt::format("cannot copy {}: an earlier source also goes to {}",
                                              escape(source.path()), escape(builder.path_of(location))));
  }
  if (location.has_directory())
    throw IoError(EISDIR, "put a file in the place of", builder.path_of(location));
  if (source.is_directory())
    throw IoError(ENOTDIR, "put a directory in the place of", builder.path_of(location));
}

uint32_t group_of_new_entries(const Attributes& directory) {
  return (directory.mode & S_ISGID) != 0 ? directory.gid : ::getegid();
}

}  // namespace

CopyStager::CopyStager(CopyPlan plan, uint32_t umask, Path scratch, const std::atomic<bool>& cancel)
    : plan_(std::move(plan)), umask_(umask), scanner_(std::move(scratch)), cancel_(cancel) {
  for (const CopyItem& item : plan_.items)
    scanned_items_.push_back(scan_entry(open_start_directory(item.source), item.source, item.source));
}

void CopyStager::add_changes(EntrySink& sink) {
  TreeBuilder builder(sink, umask_);
  const InodeId destination = builder.make_path(plan_.destination.below);
  for (size_t i = 0; i < plan_.items.size(); ++i) {
    copy_item(builder, plan_.items[i], scanned_items_[i], destination);
    while (!pending_directories_.empty()) copy_pending_directories(builder);
  }
  builder.finish();
}

void CopyStager::copy_item(TreeBuilder& builder, const CopyItem& item, const ScannedEntry& found,
                           InodeId destination) {
  const SourceEntry& source = sources_.emplace_back(nullptr, item.source, found.attributes);
  if (!item.name.empty()) {
    copy_entry(builder, source, found, builder.lookup(destination, item.name));
    return;
  }
  builder.defer_directory_attributes(builder.sink().stat(destination),
                                     entry_for(builder.sink(), source, found, destination));
  pending_directories_.emplace_back(&source, destination);
}

// Copies the entries of one batch of directories. Their files ship while the next batch is being scanned.
void CopyStager::copy_pending_directories(TreeBuilder& builder) {
  std::vector<const SourceEntry*> directories;
  std::vector<InodeId> copies;
  for (; !pending_directories_.empty() && directories.size() < tuning::copy_scan_batch;
       pending_directories_.pop_back()) {
    directories.push_back(pending_directories_.back().first);
    copies.push_back(pending_directories_.back().second);
  }
  const std::vector<std::vector<ScannedEntry>> entries = scanner_.scan(directories);
  for (size_t i = 0; i < directories.size(); ++i) {
    for (const ScannedEntry& found : entries[i]) {
      copy_entry(builder, sources_.emplace_back(directories[i], found.name, found.attributes), found,
                 builder.lookup(copies[i], found.name));
    }
  }
}

void CopyStager::copy_entry(TreeBuilder& builder, const SourceEntry& source_entry, const ScannedEntry& found,
                            const TreeLocation& location) {
  if (cancel_) throw Cancelled();
  check_replaceable(builder, source_entry, location);
  const Attributes& source = found.attributes;
  const std::pair identity(source.device, source.inode_number);
  if (const auto first = hard_link_copies_.find(identity); first != hard_link_copies_.end()) {
    builder.add_link(location, first->second);
    return;
  }

  const EntrySpec entry = entry_for(builder.sink(), source_entry, found, location.directory);
  if (source.is_directory()) {
    pending_directories_.emplace_back(&source_entry, builder.add_directory(location, entry));
    return;
  }
  const auto write_contents = [&](const NewFile& file) {
    const auto open = [&source_entry] {
      return File(Storage::real(), source_entry.open().release(), "a source file");
    };
    builder.sink().fill_from(
        file,
        {.open = open, .size = source.size, .may_have_holes = source.blocks * stat_block_size < source.size});
  };
  const InodeId copy = source.is_file() ? builder.add_file(location, entry, write_contents)
                                        : builder.add_special_file(location, entry);
  if (source.links > 1) hard_link_copies_.emplace(identity, copy);
}

EntrySpec CopyStager::entry_for(EntrySink& sink, const SourceEntry& source_entry, const ScannedEntry& found,
                                InodeId directory) const {
  const Attributes& source = found.attributes;
  EntrySpec entry{.mode = source.mode,
                  .attributes = {.accessed = source.accessed, .modified = source.modified}};
  if (user_ == 0) entry.attributes.uid = source.uid;
  entry.link_text = found.link_text;
  if (S_ISCHR(source.mode) || S_ISBLK(source.mode)) {
    if (user_ != 0) throw IoError(EPERM, "copy the device", source_entry.path());
    entry.device = source.device;
  }
  entry.attributes.xattrs = found.xattrs;
  if (source.is_directory()) return entry;

  // If the copy gets another owner or group, a set-id program must not run as that owner or group.
  if (user_ != 0 && source.uid != user_) entry.mode &= ~uint32_t{S_ISUID};
  if ((source.mode & S_ISGID) != 0 && source.gid != group_of_new_entries(sink.stat(directory).attributes)) {
    entry.mode &= ~uint32_t{S_ISGID};
  }
  return entry;
}

}  // namespace canny
