#include "txn/stall/keep.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "txn/base/activity.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/scratch/segment.hpp"
#include "txn/stall/snapshot.hpp"

namespace canny {
namespace {

std::string snapshot_name(std::string_view transaction) { return "snapshot-" + std::string(transaction); }

Directory directory_of(const ChangeTree& tree, const Scratch& scratch) {
  Storage& storage = *tree.options().target.keeping_storage;
  return {storage, storage.duplicate(scratch.directory()), scratch.path().native()};
}

std::vector<Block::Address> copy_range(const Range& range, Scratch& destination) {
  std::vector<Block::Address> addresses;
  std::string bytes;
  for (uint64_t done = 0; done < range.length; done += bytes.size()) {
    bytes.resize(std::min(1 * mib, range.length - done));
    range.block->read(range.block_offset + done, bytes);
    addresses.push_back(destination.keep_copy(bytes));
    activity::note_progress();
  }
  return addresses;
}

// Bytes that have shipped are worth keeping too, in case their staged copy vanishes, but not worth copying.
Shelver copying_to(Scratch& destination) {
  return [&](const Range& range) {
    return range.where == Where::local ? copy_range(range, destination) : std::vector<Block::Address>{};
  };
}

Shelver referring_to(Scratch& scratch) {
  return [&](const Range& range) -> std::vector<Block::Address> {
    std::optional<Block::Address> address = range.block->address(range.block_offset, range.length);
    if (address && (address->segment == 0 || scratch.has_segment(address->segment)))
      return {std::move(*address)};
    return copying_to(scratch)(range);
  };
}

enum class Durability { survives_kill, survives_power_cut };

// Returns its length.
uint64_t write_snapshot(const ChangeTree& tree, const SnapshotLabel& label, Scratch& scratch,
                        const Shelver& shelve, Durability durability) {
  const activity::RoleScope local(activity::Role::local);
  scratch.restore_directory();
  const std::string bytes = encode_snapshot(tree, label, shelve);
  const Directory directory = directory_of(tree, scratch);
  const bool syncs = durability == Durability::survives_power_cut;
  for (const std::string& name : syncs ? scratch.file_names() : std::vector<std::string>{}) {
    directory.open_file(name, O_RDONLY).sync();
    activity::note_progress();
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
  scratch.keep();
  if (syncs) {
    directory.sync();
    directory.open_directory("..").sync();
  }
  return bytes.size();
}

// Copying takes long, and the rescue directory may hang as the target does, so scratch gets a snapshot first.
Path rescue_output(const ChangeTree& tree, const Header& header, const SnapshotLabel& label,
                   Scratch& scratch) {
  try {
    write_snapshot(tree, label, scratch, referring_to(scratch), Durability::survives_kill);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  Scratch rescue(header.rescue, std::nullopt, Scratch::Start::create);
  write_snapshot(tree, label, rescue, copying_to(rescue), Durability::survives_power_cut);
  ::unlinkat(scratch.directory(), snapshot_name(header.id).c_str(), 0);
  scratch.stop_keeping();
  return rescue.path();
}

std::optional<uint32_t> owner_of_snapshot(const Path& directory, std::string_view transaction) {
  struct stat status {};
  if (directory.empty() || ::lstat((directory / snapshot_name(transaction)).c_str(), &status) != 0)
    return std::nullopt;
  return status.st_uid;
}

}  // namespace

bool is_worth_keeping(const ChangeTree& tree) {
  bool has_sources = false;
  tree.for_each([&](const Node& node) {
    const std::vector<Range> ranges = node.content ? node.content->all() : std::vector<Range>{};
    for (const Range& range : ranges)
      has_sources = has_sources || (range.where == Where::local && range.block->is_borrowed());
  });
  return tree.options().writer == Writer::job || !has_sources;
}

Path keep_output(const ChangeTree& tree, const Header& header, Scratch& scratch, const Owner& owner) {
  const SnapshotLabel label{header.id, owner.token()};
  if (!header.rescue.empty() && header.rescue != scratch.path() && !scratch.is_kept()) {
    try {
      return rescue_output(tree, header, label, scratch);
    } catch (const Error& error) {
      log::warning("cannot rescue the output to {}: {}", escape(header.rescue), error.what());
    }
  }
  write_snapshot(tree, label, scratch, referring_to(scratch), Durability::survives_power_cut);
  return scratch.path();
}

std::optional<Path> find_kept(const Header& header, const std::optional<Path>& hint) {
  for (const Path& directory : {hint.value_or(Path()), Path(header.rescue), Path(header.scratch)}) {
    const std::optional<uint32_t> owner = owner_of_snapshot(directory, header.id);
    if (owner && (owner == ::geteuid() || owner == header.file_owner)) return directory;
  }
  return std::nullopt;
}

bool is_stalled(State state, const std::optional<Header>& header) {
  return state == State::stalled || (state == State::open && header && find_kept(*header, std::nullopt));
}

bool holds_snapshot(const Path& directory, std::string_view transaction) {
  return owner_of_snapshot(directory, transaction) == ::geteuid();
}

bool has_given_up(const Owner& owner, const Path& kept_in, std::string_view transaction) {
  try {
    std::string start(4 * kib, '\0');
    start.resize(Directory::open(Storage::real(), kept_in)
                     .open_file(snapshot_name(transaction), O_RDONLY)
                     .read(0, start));
    return decode_abandoned_by(start) == owner.token();
  } catch (const Error& error) {
    log::debug("{}", error.what());
    return false;
  }
}

uint64_t inode_of_rescue(const Path& rescue) {
  struct stat status {};
  return ::stat(rescue.parent_path().c_str(), &status) == 0 ? status.st_ino : 0;
}

// Each node may have a directory of its own under the same path.
bool can_see_rescue(const Header& header) {
  if (header.rescue.empty()) return true;
  const uint64_t inode = inode_of_rescue(header.rescue);
  return inode != 0 && (header.rescue_inode == 0 || header.rescue_inode == inode);
}

void load_kept(Scratch& kept, std::string_view transaction, ChangeTree& tree) {
  const std::string bytes =
      directory_of(tree, kept).open_file(snapshot_name(transaction), O_RDONLY).read_all();
  try {
    decode_snapshot(bytes, transaction, tree, kept);
  } catch (const Error& error) {
    throw Error(Failure::bad_data,
                "cannot use the output kept in " + escape(kept.path().native()) + ": " + error.what());
  }
}

SnapshotJournal::SnapshotJournal(const ChangeTree& tree, std::string transaction, Scratch& kept)
    : tree_(tree), transaction_(std::move(transaction)), kept_(kept) {}

// The file that was found may be of an earlier version or have a torn tail, so the first step rewrites it.
void SnapshotJournal::record(const Node& node) {
  if (!length_) return record_all();
  const activity::RoleScope local(activity::Role::local);
  const uint64_t offset = *std::exchange(length_, std::nullopt);
  const std::string bytes = encode_step(node);
  File file = directory_of(tree_, kept_).open_file(snapshot_name(transaction_), O_WRONLY);
  file.write(offset, bytes);
  file.sync();
  file.close();
  length_ = offset + bytes.size();
}

void SnapshotJournal::record_all() {
  length_.reset();
  length_ = write_snapshot(tree_, {transaction_}, kept_, referring_to(kept_), Durability::survives_power_cut);
}

void discard_kept(const Path& path, std::string_view transaction) {
  const activity::RoleScope local(activity::Role::local);
  try {
    const Directory directory = Directory::open(Storage::real(), path);
    for (const DirectoryItem& item : directory.list()) {
      const bool is_segment = item.name.find_first_not_of("0123456789") == std::string::npos;
      if (is_segment || item.name == "draft" || item.name == snapshot_name(transaction))
        directory.unlink(item.name);
    }
    ::rmdir(path.c_str());
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
}

void discard_dead_scratch(const Path& path, std::string_view transaction) {
  // The path comes from a manifest, so it must be a private directory with a name that canny gives.
  struct stat status {};
  if (!transaction_of("." + path.filename().native()) || ::lstat(path.c_str(), &status) != 0) return;
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() || (status.st_mode & S_IRWXO) != 0) return;
  try {
    // After a checkpoint, one scratch directory has served several transactions.
    for (const DirectoryItem& item : Directory::open(Storage::real(), path).list()) {
      if (item.name.starts_with(snapshot_name(""))) return;
    }
    discard_kept(path, transaction);
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace canny
