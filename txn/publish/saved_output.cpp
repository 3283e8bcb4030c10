#include "txn/publish/saved_output.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/format/snapshot_records.hpp"
#include "txn/scratch/local_directory.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

namespace {

std::optional<uint32_t> owner_of_snapshot(const Path& directory, std::string_view transaction) {
  struct stat status {};
  if (directory.empty() || ::lstat((directory / snapshot_name(transaction)).c_str(), &status) != 0)
    return std::nullopt;
  return status.st_uid;
}

}  // namespace

std::string snapshot_name(std::string_view transaction) { return "snapshot-" + std::string(transaction); }

bool is_scratch_file(std::string_view name) {
  return name == "draft" || name.find_first_not_of("0123456789") == std::string_view::npos;
}

Path directory_of_branch(const Path& directory, uint32_t branch) {
  if (directory.empty()) return {};
  return directory.parent_path() / scratch_name_of_branch(directory.filename().native(), branch);
}

std::optional<Path> find_saved_output(const ManifestHeader& header, const std::optional<Path>& hint) {
  // All branches give their snapshots the same name, so only the directory's name tells them apart.
  const bool has_branches = !header.branch.targets.empty();
  const Path hinted =
      hint && has_branches ? directory_of_branch(*hint, header.branch.index) : hint.value_or("");
  for (const Path& directory : {hinted, Path(header.rescue), Path(header.scratch)}) {
    const std::optional<uint32_t> owner = owner_of_snapshot(directory, header.id);
    if (owner && (owner == ::geteuid() || owner == header.file_owner)) return directory;
  }
  return std::nullopt;
}

bool is_stalled(ManifestState state, const std::optional<ManifestHeader>& header) {
  return state == ManifestState::stalled ||
         (state == ManifestState::open && header && find_saved_output(*header, std::nullopt));
}

bool holds_snapshot(const Path& directory, std::string_view transaction) {
  return owner_of_snapshot(directory, transaction) == ::geteuid();
}

bool has_stopped_shipping(const Owner& owner, const Path& saved_in, std::string_view transaction) {
  try {
    std::string start(4 * kib, '\0');  // This is enough for the snapshot's start record.
    start.resize(Directory::open(Storage::real(), saved_in)
                     .open_file(snapshot_name(transaction), O_RDONLY)
                     .read(0, start));
    return snapshot::decode_abandoned_by(start) == owner.token();
  } catch (const Error& error) {
    log::debug("{}", error.what());
    return false;
  }
}

uint64_t rescue_parent_inode_number(const Path& rescue) {
  struct stat status {};
  return ::stat(rescue.parent_path().c_str(), &status) == 0 ? status.st_ino : 0;
}

// This compares inode numbers, because each node may have a local directory under the same path.
bool can_see_rescue(const ManifestHeader& header) {
  if (header.rescue.empty()) return true;
  const uint64_t inode_number = rescue_parent_inode_number(header.rescue);
  return inode_number != 0 &&
         (header.rescue_parent_inode_number == 0 || header.rescue_parent_inode_number == inode_number);
}

void delete_saved_output(const Path& path, std::string_view transaction) {
  const activity::CallRoleScope local(activity::CallRole::local);
  try {
    const Directory directory = Directory::open(Storage::real(), path);
    for (const DirectoryItem& item : directory.list()) {
      if (is_scratch_file(item.name) || item.name == snapshot_name(transaction)) directory.unlink(item.name);
    }
    delete_local_directory(directory.fd());
    ::rmdir(path.c_str());
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace canny
