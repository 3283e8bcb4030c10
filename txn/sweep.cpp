#include "txn/sweep.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/filesystem/directory.hpp>
#include <boost/filesystem/operations.hpp>
#include <cerrno>
#include <fstream>
#include <optional>
#include <thread>

#include "txn/api/owner.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/scratch/local_directory.hpp"
#include "txn/scratch/scratch_lock.hpp"
#include "txn/storage/handle.hpp"
#include "txn/storage/storage.hpp"

namespace canny {
namespace {

namespace fs = boost::filesystem;
using Outcome = SweepResult::Outcome;

// Accepts `canny-<id>`, the names of further branches, and `canny-<id>-<part>` of a job's other nodes. An id
// begins with a letter, which keeps out a user's own name such as canny-202401011200.
bool is_scratch_directory_name(const std::string& name) {
  const std::string hidden = '.' + scratch_name_of_branch(name, 0);
  const std::optional<std::string_view> id = transaction_id_of(hidden);
  return id && id->front() >= 'a' && hidden != trash_name(*id);
}

Directory open_directory(const Path& path) {
  Descriptor opened = open_without_symlinks(path.native());
  if (!opened) throw IoError(errno, "open", path.native());
  return {Storage::real(), opened.release(), path.native()};
}

// The entry may be the mount point of a file system that hangs, or that refuses the caller.
std::optional<Attributes> find_locally(const Directory& directory, const std::string& name) {
  try {
    return directory.at(name).find(Freshness::cached_only);
  } catch (const IoError&) {
    return std::nullopt;
  }
}

// On any other file system, the process may be on another node, where neither its lock nor its files can be
// seen.
bool is_local(const Directory& directory) {
  constexpr uint32_t xfs = 0x5846'5342;
  constexpr uint32_t zfs = 0x2fc1'2fc1;
  constexpr std::array<uint32_t, 8> local_types{
      EXT4_SUPER_MAGIC, xfs,         zfs,         BTRFS_SUPER_MAGIC,
      F2FS_SUPER_MAGIC, TMPFS_MAGIC, RAMFS_MAGIC, OVERLAYFS_SUPER_MAGIC};
  struct statfs status {};
  return ::fstatfs(directory.fd(), &status) == 0 &&
         std::ranges::count(local_types, static_cast<uint32_t>(status.f_type)) > 0;
}

// The kernel hides the open files of a process that has another group, even if the user is the same.
bool is_own_canny(const Path& process) {
  std::ifstream status((process / "status").native());
  std::string key;
  std::string name;
  status >> key >> name;
  while (status >> key && key != "Uid:") {
  }
  uint32_t uid = 0;
  return name.starts_with("canny") && status >> uid && uid == ::geteuid();
}

// This compares names, because a stat of another process's file could hang on its server. That process may
// see the directory under another path, but the directory's own name is unique.
bool may_be_open_in_another_process(const std::string& name) {
  boost::system::error_code error;
  const Path self = fs::read_symlink("/proc/self", error);
  for (fs::directory_iterator process("/proc", error), end; process != end; process.increment(error)) {
    const std::string pid = process->path().filename().native();
    if (pid == self || pid.find_first_not_of("0123456789") != std::string::npos) continue;
    boost::system::error_code gone;
    for (fs::directory_iterator file(process->path() / "fd", gone); file != end; file.increment(gone)) {
      if (fs::read_symlink(file->path(), gone).native().find(name) != std::string::npos) return true;
      if (gone) break;
    }
    if (gone == boost::system::errc::permission_denied && is_own_canny(process->path())) return true;
  }
  return false;
}

bool is_locked(const Directory& directory, const Path& path, Clock::time_point wait_until) {
  const File readable = directory.open_file(".", O_RDONLY | O_DIRECTORY);
  while (::flock(readable.fd(), LOCK_SH | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) throw IoError(errno, "lock", path.native());
    if (Clock::now() >= wait_until) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

// Returns nothing only if the directory is the caller's own, and its process is dead.
std::optional<SweepResult> reason_to_keep(const Directory& directory, const Path& path,
                                          const SweepOptions& options, Liveness process) {
  constexpr int64_t start_up_seconds = 60;
  const Attributes attributes = directory.metadata().stat();
  if (attributes.uid != ::geteuid() || (attributes.mode & (S_IRWXG | S_IRWXO)) != 0)
    return {{.outcome = Outcome::unknown, .reason = "it is not a private directory of its user's"}};
  if (process == Liveness::dead) return std::nullopt;
  if (!is_local(directory)) return {{.outcome = Outcome::unknown, .reason = "another node may be using it"}};
  if ((attributes.mode & scratch_lock_bit) == 0) {
    if (!options.searches_processes) return {{.outcome = Outcome::unknown, .reason = "it has no lock"}};
    // A process that has just made the directory is about to lock it, and a test of the lock would be in its
    // way.
    const bool may_be_starting =
        directory.list().empty() && Timestamp::now().seconds - attributes.modified.seconds < start_up_seconds;
    if (may_be_starting || may_be_open_in_another_process(path.filename().native()))
      return {{Outcome::in_use}};
  }
  if (is_locked(directory, path, options.wait_until)) return {{Outcome::in_use}};
  return std::nullopt;
}

// `process` says what the caller knows already about the directory's process.
SweepResult sweep(const Directory& parent, const Path& path, const SweepOptions& options, Liveness process) {
  const Directory directory = parent.open_directory(path.filename().native());
  std::optional<SweepResult> kept = reason_to_keep(directory, path, options, process);

  // The listing comes after the proof of death, so no snapshot can appear behind it.
  const std::vector<DirectoryItem> items = directory.list();
  uint64_t bytes = 0;
  for (const DirectoryItem& item : items) {
    struct stat status {};
    if (::fstatat(directory.fd(), item.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
    bytes += static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE;
    // After a checkpoint, one directory has served several transactions, so any snapshot protects it.
    if (item.name.starts_with(snapshot_name(""))) {
      kept = {Outcome::saved_output};
    } else if (S_ISDIR(status.st_mode) &&
               (item.name == local_directory_name || item.name == kept_directory_name)) {
      if (!kept || kept->outcome != Outcome::in_use) bytes += local_directory_bytes(path / item.name);
      if (!kept && (item.name == kept_directory_name || (directory.metadata().stat().mode & kept_bit) != 0))
        kept = {.outcome = Outcome::unknown,
                .reason = "it has a job's files that could not reach their target"};
    } else if (!kept &&
               ((!is_scratch_file(item.name) && item.name != sentinel_name) || !S_ISREG(status.st_mode))) {
      kept = {.outcome = Outcome::unknown, .reason = "it has files that canny did not make"};
    }
  }
  if (kept) return {kept->outcome, bytes, kept->reason};
  if (!options.is_dry_run) {
    delete_local_directory(directory.fd());
    for (const DirectoryItem& item : items) directory.unlink(item.name);
    parent.remove_directory(path.filename().native());
  }
  return {Outcome::freed, bytes};
}

}  // namespace

std::vector<ScratchDirectory> find_scratch_directories(const Path& parent, unsigned depth) {
  std::vector<ScratchDirectory> found;
  for (std::vector<std::pair<Path, unsigned>> left{{parent, depth}}; !left.empty();) {
    const auto [path, levels] = std::move(left.back());
    left.pop_back();
    try {
      const Directory directory = open_directory(path);
      const uint64_t device = directory.metadata().stat().device;
      for (const DirectoryItem& item : directory.list()) {
        const bool is_scratch = is_scratch_directory_name(item.name);
        if ((item.type != S_IFDIR && item.type != 0) ||
            (!is_scratch && (levels == 0 || is_scratch_name(item.name))))
          continue;
        const std::optional<Attributes> entry = find_locally(directory, item.name);
        if (!entry || !entry->is_directory() || entry->device != device) continue;
        if (is_scratch) {
          found.push_back({path / item.name, entry->uid});
        } else {
          left.emplace_back(path / item.name, levels - 1);
        }
      }
    } catch (const IoError& error) {
      log::debug("{}", error.what());
    }
  }
  std::ranges::sort(found, {}, &ScratchDirectory::path);
  return found;
}

SweepResult sweep_scratch_directory(const Path& path, const SweepOptions& options) {
  try {
    return sweep(open_directory(path.parent_path()), path, options, Liveness::unknown);
  } catch (const IoError& error) {
    // The transaction has ended by itself, or another sweep was faster.
    if (error.code() == ENOENT) return {Outcome::freed};
    return {.outcome = Outcome::failed, .reason = error.what()};
  }
}

void discard_dead_scratch(const Path& path) {
  if (!transaction_id_of('.' + scratch_name_of_branch(path.filename().native(), 0))) return;
  const activity::CallRoleScope local(activity::CallRole::local);
  try {
    sweep(Directory::open(Storage::real(), path.parent_path()), path, {}, Liveness::dead);
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace canny
