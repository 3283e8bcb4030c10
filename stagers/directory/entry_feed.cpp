#include "stagers/directory/entry_feed.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <tuple>
#include <utility>

#include "stagers/directory/attribute_feed.hpp"
#include "stagers/directory/trusted_times.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"

namespace canny::directory {
namespace {

// The mode stays changed, since the shipper opens the file again.
Location::Opened open_for_reading(const Location& location, JobState job) {
  try {
    return location.open(O_RDONLY);
  } catch (const IoError& error) {
    if (error.code() != EACCES || job == JobState::running) throw;
  }
  const auto [file, attributes] = location.open(O_PATH);
  ::chmod(fmt::format("/proc/self/fd/{}", file.fd()).c_str(), attributes.permissions() | S_IRUSR);
  return location.open(O_RDONLY);
}

// A FIFO, a socket or a device may have an ACL. Opening it could have effects, so it is read by its name.
Xattrs special_file_xattrs(const JobXattrs& xattrs, const Location& location, const Attributes& found) {
  const auto [directory, name] = location.open_parent();
  return xattrs.read(directory.at(name), found);
}

// While the job runs, reading a whole file again is worth its cost only if the result is likely to last.
bool is_worth_comparing(const FedEntry& entry, const Attributes& now) {
  if (entry.seen.size >= tuning::local_growing_file_size && now.size > entry.seen.size) return false;
  return !entry.is_compared || !EntryFeed::is_unchanged(entry.seen, now) || entry.source->has_failed();
}

}  // namespace

EntryFeed::EntryFeed(Workspace& workspace, const Location& root, const JobXattrs& xattrs)
    : workspace_(workspace),
      xattrs_(xattrs),
      notes_mapped_writes_(notes_mapped_writes(root.open(O_PATH).file.fd())) {}

// More than the change time is compared, because a change within one tick of the clock does not move it.
bool EntryFeed::is_unchanged(const Attributes& before, const Attributes& now) {
  const auto compared = [](const Attributes& of) {
    return std::tie(of.changed, of.modified, of.size, of.mode, of.uid, of.gid);
  };
  return compared(before) == compared(now);
}

std::string EntryFeed::link_text(const Location& location) {
  const activity::CallRoleScope role(location.call_role());
  std::string text;
  const int result = Storage::real().read_link(location.open(O_PATH).file.fd(), "", text);
  if (result < 0) throw IoError(-result, "read the link", location.path());
  return text;
}

bool EntryFeed::confirms_bytes(const FedEntry& entry, const Attributes& found) {
  if (entry.trust != Trust::attributes || !is_unchanged(entry.seen, found)) return false;
  try {
    const File file = entry.location->open(O_RDONLY).file;
    return entry.source->find_changes(file, found, FileSource::Compare::bytes).stale.empty();
  } catch (const IoError&) {
    return false;  // The file may have moved. update() will know where it is.
  }
}

void EntryFeed::create(FedEntry& entry, InodeId directory, const std::string& name, const Attributes& found,
                       JobState job) {
  if (found.is_file() && entry.location->place() == Place::scratch)
    entry.source = std::make_shared<FileSource>(entry.location);
  Reading reading = read(entry, found, job);
  const Attributes& attributes = reading.attributes;
  NewInode what{.mode = attributes.mode & ~uint32_t{S_ISUID | S_ISGID}};
  if (S_ISCHR(found.mode) || S_ISBLK(found.mode)) what.device = found.device;
  if (found.is_symlink()) what.link_text = link_text(*entry.location);
  if (::geteuid() == 0) std::tie(what.uid, what.gid) = std::pair(attributes.uid, attributes.gid);

  std::optional<OpenFile> output;
  if (found.is_file()) output.emplace(workspace_.create(directory, name, what, Access::write));
  entry.id = output ? output->id() : workspace_.make(directory, name, what).id;
  apply(entry, std::move(reading), job, std::move(output));
}

void EntryFeed::update(FedEntry& entry, const Attributes& found, JobState job) {
  const bool has_failed = entry.source && entry.source->has_failed();
  if (is_unchanged(entry.seen, found) && !has_failed) {
    const bool can_become_trusted = notes_mapped_writes_ || !entry.source;
    if (entry.trust == Trust::everything ||
        (job == JobState::running && entry.is_compared && !can_become_trusted))
      return;
  }
  Reading reading = read(entry, found, job);
  // Closing the file also tells the shipper to try it again.
  std::optional<OpenFile> output;
  if (entry.source &&
      (has_failed || !reading.changes.stale.empty() || reading.attributes.size != entry.seen.size))
    output.emplace(workspace_.open(entry.id, Access::write));
  apply(entry, std::move(reading), job, std::move(output));
}

// The order matters. A change that comes after the clock was read gets a later change time. A process that
// could change the bytes without that is found next, and only then is anything read.
EntryFeed::Reading EntryFeed::read(const FedEntry& entry, const Attributes& found, JobState job) const {
  const activity::CallRoleScope role(entry.location->call_role());
  const Timestamp now = file_system_clock();
  Reading reading{.attributes = found,
                  .trust = is_before_tick(found.changed, now) ? Trust::everything : Trust::nothing};
  if (!found.is_file() && !found.is_directory()) {
    if (!found.is_symlink()) reading.xattrs = special_file_xattrs(xattrs_, *entry.location, found);
    return reading;
  }

  const auto [file, attributes] = open_for_reading(*entry.location, job);
  if (attributes.type() != found.type()) throw IoError(ESTALE, "read", entry.location->path());
  if (found.is_file() && job == JobState::running && reading.trust == Trust::everything) {
    const bool has_final_bytes =
        notes_mapped_writes_ && has_no_writer(file) && is_unchanged(found, file.metadata().stat());
    if (!has_final_bytes) reading.trust = Trust::attributes;
  }
  reading.xattrs = xattrs_.read(file.metadata(), found);
  if (!entry.source) return reading;

  const bool compares =
      job == JobState::ended || reading.trust == Trust::everything || is_worth_comparing(entry, found);
  reading.changes = entry.source->find_changes(
      file, found, compares ? FileSource::Compare::bytes : FileSource::Compare::layout);
  reading.is_compared = compares || (entry.is_compared && is_unchanged(entry.seen, found));
  return reading;
}

void EntryFeed::apply(FedEntry& entry, Reading reading, JobState job, std::optional<OpenFile> output) {
  Attributes wanted = reading.attributes;
  if (entry.source) {
    entry.source->feed(std::move(reading.changes), wanted, output ? &*output : nullptr);
    if (wanted.size != entry.seen.size) workspace_.resize(entry.id, wanted.size);
  }
  const bool has_changed = entry.seen.changed != wanted.changed;
  entry.seen = wanted;
  entry.trust = Trust::nothing;
  entry.is_compared = false;

  const bool is_incomplete = job == JobState::running && remove_privileges(wanted, reading.xattrs);
  const Attributes current = workspace_.stat(entry.id).attributes;
  AttributeChange change = entry.seeded
                               ? entry.seeded->take_change(wanted, reading.xattrs)
                               : difference(current, xattrs_in(workspace_, entry.id), wanted, reading.xattrs);
  // A directory gets its time at the very end, since each change of its entries would undo that. An access
  // time that only a read has moved is not worth a call to the target.
  if (!wanted.is_directory() &&
      (current.modified != wanted.modified || (has_changed && current.accessed != wanted.accessed))) {
    change.accessed = wanted.accessed;
    change.modified = wanted.modified;
  }
  apply_supported(workspace_, entry.id, std::move(change));
  entry.trust = is_incomplete ? Trust::nothing : reading.trust;
  entry.is_compared = reading.is_compared;
}

}  // namespace canny::directory
