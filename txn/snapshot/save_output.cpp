#include "txn/snapshot/save_output.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/scratch/segment.hpp"
#include "txn/snapshot/snapshot.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

Directory directory_of(const ChangeTree& tree, const Scratch& scratch) {
  Storage& storage = Storage::or_real(tree.options().target.local_storage);
  return {storage, storage.duplicate(scratch.directory()), scratch.path().native()};
}

std::vector<Block::Address> copy_range(const FileRange& range, Scratch& destination) {
  std::vector<Block::Address> addresses;
  std::string bytes;
  for (uint64_t done = 0; done < range.length; done += bytes.size()) {
    bytes.resize(std::min(tuning::saved_output_copy_size, range.length - done));
    range.block->read(range.block_offset + done, bytes);
    addresses.push_back(destination.save_copy(bytes));
    activity::note_progress();
  }
  return addresses;
}

// Copies the bytes that have not shipped. Bytes that have shipped are useful only if their staged copy
// disappears, which does not justify the time to copy them.
RangeSaver copying_to(Scratch& destination) {
  return [&](const FileRange& range) {
    return range.location == RangeLocation::local ? copy_range(range, destination)
                                                  : std::vector<Block::Address>{};
  };
}

// Refers to the bytes where they already are in scratch, and copies only those that are elsewhere.
RangeSaver referring_to(Scratch& scratch) {
  return [&](const FileRange& range) -> std::vector<Block::Address> {
    std::optional<Block::Address> address = range.block->address(range.block_offset, range.length);
    if (address && (address->segment == 0 || scratch.is_segment_linked(address->segment)))
      return {std::move(*address)};
    return copying_to(scratch)(range);
  };
}

enum class Durability {
  survives_kill,
  survives_power_cut,
  survives_kill_then_power_cut,  // The snapshot is usable even if the process is killed during the syncs.
};

enum class Sync { no, yes };

// Writes the snapshot under a temporary name, and renames it into place.
void install_snapshot(const Directory& directory, const SnapshotLabel& label, std::string_view bytes,
                      Scratch& scratch, Sync sync) {
  const bool syncs = sync == Sync::yes;
  if (syncs) {
    for (const std::string& name : scratch.file_names()) {
      directory.open_file(name, O_RDONLY).sync();
      activity::note_progress();
    }
  }
  const std::string draft = "draft";
  try {
    File file = directory.open_file(draft, O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
    file.write(0, bytes);
    if (syncs) file.sync();
    file.close();
  } catch (const IoError&) {
    directory.unlink(draft);
    throw;
  }
  directory.rename(draft, directory, snapshot_name(label.transaction));
  scratch.preserve();
  if (syncs) {
    directory.sync();
    directory.open_directory("..").sync();
  }
}

// Returns the snapshot's length.
uint64_t write_snapshot(const ChangeTree& tree, const SnapshotLabel& label, Scratch& scratch,
                        const RangeSaver& save_range, Durability durability) REQUIRES(tree_mutex) {
  const activity::CallRoleScope local(activity::CallRole::local);
  scratch.restore_directory();
  const std::string bytes = encode_snapshot(tree, label, save_range);
  const Directory directory = directory_of(tree, scratch);
  if (durability != Durability::survives_power_cut)
    install_snapshot(directory, label, bytes, scratch, Sync::no);
  if (durability != Durability::survives_kill) install_snapshot(directory, label, bytes, scratch, Sync::yes);
  return bytes.size();
}

// The copy takes a long time, and the rescue directory may hang just as the target does. So this first writes
// a snapshot in scratch, which remains usable if the process is killed meanwhile.
Path rescue_output(const ChangeTree& tree, const ManifestHeader& header, const SnapshotLabel& label,
                   Scratch& scratch) REQUIRES(tree_mutex) {
  try {
    write_snapshot(tree, label, scratch, referring_to(scratch), Durability::survives_kill);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  Scratch rescue(header.rescue, std::nullopt, Scratch::Start::create);
  write_snapshot(tree, label, rescue, copying_to(rescue), Durability::survives_power_cut);
  ::unlinkat(scratch.directory(), snapshot_name(header.id).c_str(), 0);
  scratch.stop_preserving();
  return rescue.path();
}

}  // namespace

bool is_worth_saving(const ChangeTree& tree) {
  bool has_external_bytes = false;
  tree.for_each_touched([&](const Inode& inode) REQUIRES(tree_mutex) {
    const std::vector<FileRange> ranges = inode.content ? inode.content->all() : std::vector<FileRange>{};
    for (const FileRange& range : ranges)
      has_external_bytes =
          has_external_bytes || (range.location == RangeLocation::local && range.block->is_external());
  });
  return tree.options().writer == WriterKind::job ||
         (!has_external_bytes && !tree.options().target.is_object_store());
}

Path save_output(const ChangeTree& tree, const ManifestHeader& header, Scratch& scratch, const Owner& owner) {
  const SnapshotLabel label{header.id, owner.token()};
  if (!header.rescue.empty() && header.rescue != scratch.path() && !scratch.is_preserved()) {
    try {
      return rescue_output(tree, header, label, scratch);
    } catch (const Error& error) {
      log::warning("cannot rescue the output to {}: {}", escape(header.rescue), error.what());
    }
  }
  const std::atomic<bool>* kill_imminent = tree.options().target.kill_imminent;
  write_snapshot(tree, label, scratch, referring_to(scratch),
                 kill_imminent != nullptr && *kill_imminent ? Durability::survives_kill_then_power_cut
                                                            : Durability::survives_power_cut);
  return scratch.path();
}

void load_saved_output(Scratch& saved, std::string_view transaction, ChangeTree& tree) {
  const std::string bytes =
      directory_of(tree, saved).open_file(snapshot_name(transaction), O_RDONLY).read_all();
  try {
    decode_snapshot(bytes, transaction, tree, saved);
  } catch (const Error& error) {
    throw Error(ErrorKind::bad_data,
                "cannot use the output kept in " + escape(saved.path().native()) + ": " + error.what());
  }
}

SnapshotJournal::SnapshotJournal(const ChangeTree& tree, std::string transaction, Scratch& saved)
    : tree_(tree), transaction_(std::move(transaction)), saved_(saved) {}

// The existing file may have an earlier version or end in an incomplete record, so the first call rewrites
// the whole snapshot.
void SnapshotJournal::record(const Inode& inode) {
  if (!length_) {
    record_all();
    return;
  }
  const activity::CallRoleScope local(activity::CallRole::local);
  const uint64_t offset = *length_;
  length_.reset();  // If the append fails, the next call must rewrite the snapshot.
  const std::string bytes = encode_move(inode);
  File file = directory_of(tree_, saved_).open_file(snapshot_name(transaction_), O_WRONLY);
  file.write(offset, bytes);
  file.sync();
  file.close();
  length_ = offset + bytes.size();
}

void SnapshotJournal::record_all() {
  length_.reset();
  length_ =
      write_snapshot(tree_, {transaction_}, saved_, referring_to(saved_), Durability::survives_power_cut);
}

}  // namespace canny
