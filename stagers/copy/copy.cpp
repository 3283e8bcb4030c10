#include "stagers/copy/copy.hpp"

#include <cerrno>

#include "stagers/common/listing.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/exec/worker_pool.hpp"

namespace canny {
namespace {

constexpr uint64_t block_size = 512;

void check_replaceable(const Placer& placer, const SourceEntry& source, const Place& place) {
  if (!place.occupant || (source.is_directory() && place.has_directory())) return;
  if (place.occupant->is_new) {
    throw Error(Failure::usage, fmt::format("cannot copy {}: an earlier source also goes to {}",
                                            escape(source.path()), escape(placer.path_of(place))));
  }
  if (place.has_directory()) throw IoError(EISDIR, "put a file in the place of", placer.path_of(place));
  if (source.is_directory()) throw IoError(ENOTDIR, "put a directory in the place of", placer.path_of(place));
}

bool is_same_directory(const Descriptor& opened, const Path& path) {
  const Attributes one = attributes_of(opened, "", path.native());
  const Attributes other = attributes_of(opened, path.native(), path.native());
  return one.device == other.device && one.inode_number == other.inode_number;
}

// A cached size may be a minute old. Each look is a round trip on a network, so there they go in parallel.
std::vector<Attributes> fresh_attributes_of(WorkerPool& pool, const Descriptor& directory,
                                            const std::vector<std::string>& names, const std::string& path) {
  constexpr Duration local_call = std::chrono::microseconds(100);
  std::vector<Attributes> found(names.size());
  const auto look = [&](size_t i) {
    found[i] = attributes_of(directory, names[i], (Path(path) / names[i]).string(), Freshness::fresh);
  };
  const Clock::time_point start = Clock::now();
  size_t done = 0;
  for (; done < names.size() && since(start) <= (done + 1) * local_call; ++done) look(done);
  pool.for_each(names.size() - done, [&](size_t i) { look(done + i); });
  return found;
}

uint32_t group_of_new_entries(const Attributes& directory) {
  return (directory.mode & S_ISGID) != 0 ? directory.gid : ::getegid();
}

}  // namespace

Copy::Copy(CopyPlan plan, uint32_t umask, Path scratch, const std::atomic<bool>& cancel)
    : plan_(std::move(plan)), umask_(umask), scratch_(std::move(scratch)), cancel_(cancel) {}

void Copy::stage(Sink& sink) {
  Placer placer(sink, umask_);
  const InodeId destination = placer.make_path(plan_.destination.below);
  for (const CopyItem& item : plan_.items) {
    copy_item(placer, item, destination);
    while (!unlisted_.empty()) {
      const auto [directory, copy] = unlisted_.back();
      unlisted_.pop_back();
      copy_children(placer, *directory, copy);
    }
  }
  placer.finish();
}

void Copy::copy_item(Placer& placer, const CopyItem& item, InodeId destination) {
  const Descriptor here = start_of(item.source);
  const Attributes attributes = attributes_of(here, item.source, item.source, Freshness::fresh);
  const Found found{sources_.emplace_back(nullptr, item.source, attributes), attributes, here, item.source};
  if (!item.name.empty()) return copy_entry(placer, found, placer.find(destination, item.name));
  placer.describe(placer.sink().stat(destination), entry_for(placer.sink(), found, destination));
  unlisted_.emplace_back(&found.entry, destination);
}

void Copy::copy_children(Placer& placer, const SourceEntry& directory, InodeId copy) {
  const Descriptor opened = directory.open();
  const std::string path = directory.path();
  std::vector<std::string> names = names_in(opened, path);
  std::erase_if(names, [&](const std::string& name) {
    if (is_hidden(name))
      log::warning("not copying {}, which belongs to a transaction", escape((Path(path) / name).string()));
    return is_hidden(name) || (is_scratch_name(name) && is_same_directory(opened, scratch_));
  });
  const std::vector<Attributes> found = fresh_attributes_of(pool_, opened, names, path);
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string& name = names[i];
    const Attributes& attributes = found[i];
    copy_entry(placer, {sources_.emplace_back(&directory, name, attributes), attributes, opened, name},
               placer.find(copy, name));
  }
}

void Copy::copy_entry(Placer& placer, const Found& found, const Place& place) {
  if (cancel_) throw Cancelled();
  check_replaceable(placer, found.entry, place);
  const Attributes& source = found.attributes;
  const std::pair identity(source.device, source.inode_number);
  if (const auto first = linked_.find(identity); first != linked_.end())
    return placer.link(place, first->second);

  const NewEntry entry = entry_for(placer.sink(), found, place.directory);
  if (source.is_directory()) {
    unlisted_.emplace_back(&found.entry, placer.directory(place, entry));
    return;
  }
  const auto fill = [&](const NewFile& file) {
    placer.sink().fill_from(file, {.open = [file = &found.entry] { return file->open(); },
                                   .size = source.size,
                                   .may_have_holes = source.blocks * block_size < source.size});
  };
  const InodeId copy = source.is_file() ? placer.file(place, entry, fill) : placer.special(place, entry);
  if (source.links > 1) linked_.emplace(identity, copy);
}

NewEntry Copy::entry_for(Sink& sink, const Found& found, InodeId directory) const {
  const Attributes& source = found.attributes;
  NewEntry entry{.mode = source.mode,
                 .attributes = {.accessed = source.accessed, .modified = source.modified}};
  if (user_ == 0) entry.attributes.uid = source.uid;
  if (source.is_symlink()) entry.link_text = link_text_of(found.directory, found.name, found.entry.path());
  if (S_ISCHR(source.mode) || S_ISBLK(source.mode)) {
    if (user_ != 0) throw IoError(EPERM, "copy the device", found.entry.path());
    entry.device = source.device;
  }
  if (source.is_file() || source.is_directory())
    entry.attributes.xattrs = user_xattrs(found.directory, found.name);
  if (source.is_directory()) return entry;

  // A program that ran as one user or group must not come to run as another.
  if (user_ != 0 && source.uid != user_) entry.mode &= ~uint32_t{S_ISUID};
  if ((source.mode & S_ISGID) != 0 && source.gid != group_of_new_entries(sink.stat(directory).attributes)) {
    entry.mode &= ~uint32_t{S_ISGID};
  }
  return entry;
}

}  // namespace canny
