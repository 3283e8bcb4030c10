#include "txn/stall/keep.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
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
  }
  return addresses;
}

std::vector<Block::Address> refer_to_range(const Range& range, Scratch& scratch) {
  const std::optional<Block::Address> whole = range.block->address();
  if (!whole) return copy_range(range, scratch);
  if (whole->segment == 0)
    return {{.length = range.length, .bytes = whole->bytes.substr(range.block_offset, range.length)}};
  return {{whole->segment, whole->offset + range.block_offset, range.length}};
}

void write_snapshot(const ChangeTree& tree, const std::string& transaction, Scratch& scratch,
                    const Shelver& shelve) {
  const std::string bytes = encode_snapshot(tree, transaction, shelve);
  const Directory directory = directory_of(tree, scratch);
  for (const std::string& name : scratch.file_names()) directory.open_file(name, O_RDONLY).sync();
  const std::string draft = "draft";
  try {
    File file = directory.open_file(draft, O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
    file.write(0, bytes);
    file.sync();
    file.close();
  } catch (const IoError&) {
    directory.unlink(draft);
    throw;
  }
  directory.rename(draft, directory, snapshot_name(transaction));
  scratch.keep();
  directory.sync();
  directory.open_directory("..").sync();
}

}  // namespace

bool is_worth_keeping(const ChangeTree& tree) {
  bool has_sources = false;
  tree.for_each([&](const Node& node) {
    const std::vector<Range> ranges = node.content ? node.content->all() : std::vector<Range>{};
    for (const Range& range : ranges)
      has_sources = has_sources || (range.where == Where::local && !range.block->address());
  });
  return tree.options().writer == Writer::job || !has_sources;
}

Path keep_output(const ChangeTree& tree, const Header& header, Scratch& scratch) {
  if (!header.rescue.empty() && header.rescue != scratch.path() && !scratch.is_kept()) {
    try {
      Scratch rescue(header.rescue, std::nullopt, Scratch::Start::create);
      write_snapshot(tree, header.id, rescue, [&](const Range& range) { return copy_range(range, rescue); });
      return rescue.path();
    } catch (const Error& error) {
      log::warning("cannot rescue the output to {}: {}", escape(header.rescue), error.what());
    }
  }
  write_snapshot(tree, header.id, scratch,
                 [&](const Range& range) { return refer_to_range(range, scratch); });
  return scratch.path();
}

std::optional<Path> find_kept(const Header& header, const std::optional<Path>& hint) {
  for (const Path& directory : {hint.value_or(Path()), Path(header.rescue), Path(header.scratch)}) {
    struct stat status {};
    const bool exists =
        !directory.empty() && ::lstat((directory / snapshot_name(header.id)).c_str(), &status) == 0;
    if (exists && status.st_uid == ::geteuid()) return directory;
  }
  return std::nullopt;
}

bool is_stalled(State state, const std::optional<Header>& header) {
  return state == State::stalled || (state == State::open && header && find_kept(*header, std::nullopt));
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

void invalidate_kept(const Scratch& kept, std::string_view transaction, const ChangeTree& tree) {
  const Directory directory = directory_of(tree, kept);
  directory.unlink(snapshot_name(transaction));
  directory.sync();
}

void discard_kept(const Path& path, std::string_view transaction) {
  try {
    const Directory directory = Directory::open(Storage::real(), path);
    for (const DirectoryItem& item : directory.list()) {
      const bool is_segment = item.name.find_first_not_of("0123456789") == std::string::npos;
      if (is_segment || item.name == snapshot_name(transaction)) directory.unlink(item.name);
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
