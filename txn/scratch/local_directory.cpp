#include "txn/scratch/local_directory.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <boost/filesystem/directory.hpp>
#include <cerrno>
#include <cstdio>
#include <string>

#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/scratch/scratch.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

// The mode is changed through the descriptor, so that a symlink cannot redirect the change.
Directory open_for_deletion(const Directory& parent, const std::string& name) {
  Directory directory = parent.open_directory(name);
  const Attributes attributes = directory.at("").stat();
  if ((attributes.mode & S_IRWXU) != S_IRWXU)
    ::chmod(fmt::format("/proc/self/fd/{}", directory.fd()).c_str(), S_IRWXU);
  return directory;
}

// A directory that lies too deep is moved to `top` instead, which bounds the open descriptors and the stack.
// Returns true if any was moved.
// NOLINTNEXTLINE(misc-no-recursion)
bool delete_entries(const Directory& top, const Directory& directory, unsigned depth) {
  bool has_moved = false;
  for (const DirectoryItem& item : directory.list()) {
    if (item.type != S_IFDIR && (item.type != 0 || !directory.at(item.name).stat().is_directory())) {
      directory.unlink(item.name);
      continue;
    }
    // This finds a mount point before anything below it is deleted.
    if (::unlinkat(directory.fd(), item.name.c_str(), AT_REMOVEDIR) == 0) continue;
    if (errno == EBUSY) throw IoError(EBUSY, "remove", item.name);
    const Directory child = open_for_deletion(directory, item.name);
    if (depth == tuning::max_local_deletion_depth) {
      directory.rename(item.name, top, manifest_directory_name(new_transaction_id()));
      has_moved = true;
      continue;
    }
    has_moved = delete_entries(top, child, depth + 1) || has_moved;
    directory.remove_directory(item.name);
  }
  activity::note_progress();
  return has_moved;
}

}  // namespace

LocalDirectory::LocalDirectory(const Scratch& scratch)
    : scratch_(scratch.directory()), path_(scratch.path() / local_directory_name) {
  if (::mkdirat(scratch_, local_directory_name, S_IRWXU) == 0)
    directory_.reset(
        ::openat(scratch_, local_directory_name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!directory_) throw IoError(errno, "make", path_.native(), "name a local disk with --scratch DIR");
}

LocalDirectory::~LocalDirectory() {
  try {
    if (!is_kept_) delete_local_directory(scratch_);
  } catch (const std::exception& error) {
    log::warning("{} is left in scratch: {}", escape(path_.native()), error.what());
  }
}

void LocalDirectory::keep() {
  struct stat status {};
  if (is_kept_.exchange(true) || ::fstat(fd(), &status) != 0 || status.st_nlink == 0) return;
  const bool is_renamed = ::renameat(scratch_, local_directory_name, scratch_, kept_directory_name) == 0;
  log::warning(
      "the job's files stay in {} on this node; copy them from there, and then delete that directory",
      escape((is_renamed ? path_.parent_path() / kept_directory_name : path_).native()));
  ::syncfs(fd());
}

void delete_local_directory(int scratch) {
  const activity::CallRoleScope local(activity::CallRole::local);
  const Directory parent(Storage::real(), Storage::real().duplicate(scratch), "scratch");
  if (!parent.find_directory(local_directory_name)) return;
  const Directory top = open_for_deletion(parent, local_directory_name);
  while (delete_entries(top, top, 0)) {
  }
  parent.remove_directory(local_directory_name);
}

uint64_t local_directory_bytes(const Path& directory) {
  namespace fs = boost::filesystem;
  uint64_t bytes = 0;
  boost::system::error_code error;
  for (fs::recursive_directory_iterator
           entry(directory, fs::directory_options::skip_permission_denied, error),
       end;
       !error && entry != end; entry.increment(error)) {
    struct stat status {};
    if (::lstat(entry->path().c_str(), &status) == 0)
      bytes += static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE /
               (S_ISDIR(status.st_mode) ? 1 : std::max<uint64_t>(status.st_nlink, 1));
  }
  return bytes;
}

}  // namespace canny
