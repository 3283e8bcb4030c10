#include "stagers/copy/copy.hpp"

#include <fmt/core.h>

#include <cerrno>

#include "stagers/common/file_queries.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/worker_pool.hpp"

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

bool is_same_directory(const Descriptor& opened, const Path& path) {
  const Attributes one = stat_at(opened, "", path.native());
  const Attributes other = stat_at(opened, path.native(), path.native());
  return one.device == other.device && one.inode_number == other.inode_number;
}

// Stats the entries, bypassing the client's cache, because a cached size may be a minute old. On a network
// file system each stat is a round trip, so the calls continue in parallel once they prove slow.
std::vector<Attributes> fresh_attributes_of(WorkerPool& pool, const Descriptor& directory,
                                            const std::vector<std::string>& names, const std::string& path) {
  std::vector<Attributes> found(names.size());
  const auto stat_entry = [&](size_t i) {
    found[i] = stat_at(directory, names[i], (Path(path) / names[i]).string(), Freshness::fresh);
  };
  const Clock::time_point start = Clock::now();
  size_t done = 0;
  for (; done < names.size() && since(start) <= (done + 1) * tuning::copy_local_stat_time; ++done)
    stat_entry(done);
  pool.for_each(names.size() - done, [&](size_t i) { stat_entry(done + i); });
  return found;
}

uint32_t group_of_new_entries(const Attributes& directory) {
  return (directory.mode & S_ISGID) != 0 ? directory.gid : ::getegid();
}

}  // namespace

CopyStager::CopyStager(CopyPlan plan, uint32_t umask, Path scratch, const std::atomic<bool>& cancel)
    : plan_(std::move(plan)), umask_(umask), scratch_(std::move(scratch)), cancel_(cancel) {}

void CopyStager::add_changes(EntrySink& sink) {
  TreeBuilder builder(sink, umask_);
  const InodeId destination = builder.make_path(plan_.destination.below);
  for (const CopyItem& item : plan_.items) {
    copy_item(builder, item, destination);
    while (!pending_directories_.empty()) {
      const auto [directory, copy] = pending_directories_.back();
      pending_directories_.pop_back();
      copy_children(builder, *directory, copy);
    }
  }
  builder.finish();
}

void CopyStager::copy_item(TreeBuilder& builder, const CopyItem& item, InodeId destination) {
  const Descriptor here = open_start_directory(item.source);
  const Attributes attributes = stat_at(here, item.source, item.source, Freshness::fresh);
  const ScannedSource found{sources_.emplace_back(nullptr, item.source, attributes), attributes, here,
                            item.source};
  if (!item.name.empty()) {
    copy_entry(builder, found, builder.lookup(destination, item.name));
    return;
  }
  builder.defer_directory_attributes(builder.sink().stat(destination),
                                     entry_for(builder.sink(), found, destination));
  pending_directories_.emplace_back(&found.entry, destination);
}

void CopyStager::copy_children(TreeBuilder& builder, const SourceEntry& directory, InodeId copy) {
  const Descriptor opened = directory.open();
  const std::string path = directory.path();
  std::vector<std::string> names = list_names(opened, path);
  std::erase_if(names, [&](const std::string& name) {
    if (is_hidden_name(name))
      log::warning("not copying {}, which belongs to a transaction", escape((Path(path) / name).string()));
    return is_hidden_name(name) || (is_scratch_name(name) && is_same_directory(opened, scratch_));
  });
  const std::vector<Attributes> found = fresh_attributes_of(stat_pool_, opened, names, path);
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string& name = names[i];
    const Attributes& attributes = found[i];
    copy_entry(builder, {sources_.emplace_back(&directory, name, attributes), attributes, opened, name},
               builder.lookup(copy, name));
  }
}

void CopyStager::copy_entry(TreeBuilder& builder, const ScannedSource& found, const TreeLocation& location) {
  if (cancel_) throw Cancelled();
  check_replaceable(builder, found.entry, location);
  const Attributes& source = found.attributes;
  const std::pair identity(source.device, source.inode_number);
  if (const auto first = hard_link_copies_.find(identity); first != hard_link_copies_.end()) {
    builder.add_link(location, first->second);
    return;
  }

  const EntrySpec entry = entry_for(builder.sink(), found, location.directory);
  if (source.is_directory()) {
    pending_directories_.emplace_back(&found.entry, builder.add_directory(location, entry));
    return;
  }
  const auto write_contents = [&](const NewFile& file) {
    const auto open = [source_entry = &found.entry] {
      return File(Storage::real(), source_entry->open().release(), "a source file");
    };
    builder.sink().fill_from(
        file,
        {.open = open, .size = source.size, .may_have_holes = source.blocks * stat_block_size < source.size});
  };
  const InodeId copy = source.is_file() ? builder.add_file(location, entry, write_contents)
                                        : builder.add_special_file(location, entry);
  if (source.links > 1) hard_link_copies_.emplace(identity, copy);
}

EntrySpec CopyStager::entry_for(EntrySink& sink, const ScannedSource& found, InodeId directory) const {
  const Attributes& source = found.attributes;
  EntrySpec entry{.mode = source.mode,
                  .attributes = {.accessed = source.accessed, .modified = source.modified}};
  if (user_ == 0) entry.attributes.uid = source.uid;
  if (source.is_symlink()) entry.link_text = read_link_at(found.directory, found.name, found.entry.path());
  if (S_ISCHR(source.mode) || S_ISBLK(source.mode)) {
    if (user_ != 0) throw IoError(EPERM, "copy the device", found.entry.path());
    entry.device = source.device;
  }
  if (source.is_file() || source.is_directory())
    entry.attributes.xattrs = user_xattrs(found.directory, found.name);
  if (source.is_directory()) return entry;

  // If the copy gets another owner or group, a set-id program must not run as that owner or group.
  if (user_ != 0 && source.uid != user_) entry.mode &= ~uint32_t{S_ISUID};
  if ((source.mode & S_ISGID) != 0 && source.gid != group_of_new_entries(sink.stat(directory).attributes)) {
    entry.mode &= ~uint32_t{S_ISGID};
  }
  return entry;
}

}  // namespace canny
