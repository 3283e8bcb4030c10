#include "txn/scratch/local_directory.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <boost/filesystem/directory.hpp>
#include <cerrno>
#include <cstdio>
#include <string>
#include <utility>
#include <vector>

#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/worker_pool.hpp"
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

// Empties a directory, and works on several of its subdirectories at once.
class Deletion {
 public:
  explicit Deletion(const Directory& top) : top_(top) {}

  void run() {
    do {
      delete_entries(top_, 0);
    } while (has_moved_.exchange(false));
  }

 private:
  void delete_entries(const Directory& directory, unsigned depth) {
    std::vector<std::string> subdirectories;
    for (DirectoryItem& item : directory.list()) {
      if (item.type == S_IFDIR || (item.type == 0 && directory.at(item.name).stat().is_directory())) {
        subdirectories.push_back(std::move(item.name));
      } else {
        directory.unlink(item.name);
      }
    }
    activity::note_progress();
    pool_.for_each(subdirectories.size(),
                   [&](size_t i) { delete_directory(directory, subdirectories[i], depth); });
  }

  // A directory that lies too deep is moved to the top instead, which bounds the open descriptors and the
  // stack.
  void delete_directory(const Directory& parent, const std::string& name, unsigned depth) {
    const activity::CallRoleScope local(activity::CallRole::local);
    // This finds a mount point before anything below it is deleted.
    if (::unlinkat(parent.fd(), name.c_str(), AT_REMOVEDIR) == 0) return;
    if (errno == EBUSY) throw IoError(EBUSY, "remove", name);
    const Directory directory = open_for_deletion(parent, name);
    if (depth == tuning::max_local_deletion_depth) {
      parent.rename(name, top_, manifest_directory_name(new_transaction_id()));
      has_moved_ = true;
      return;
    }
    delete_entries(directory, depth + 1);
    parent.remove_directory(name);
  }

  const Directory& top_;
  std::atomic<bool> has_moved_ = false;
  WorkerPool pool_{tuning::local_directory_threads};
};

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

void LocalDirectory::place_sentinel(Timestamp modified) const {
  const activity::CallRoleScope local(activity::CallRole::local);
  const Directory parent(Storage::real(), Storage::real().duplicate(scratch_), "scratch");
  parent.open_file(sentinel_name, O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR)
      .metadata()
      .apply({.modified = modified});
}

bool LocalDirectory::has_sentinel() const {
  struct stat status {};
  return ::fstatat(scratch_, sentinel_name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

void LocalDirectory::keep() {
  struct stat status {};
  if (is_kept_.exchange(true) || ::fstat(fd(), &status) != 0 || status.st_nlink == 0) return;
  const bool is_renamed = ::renameat(scratch_, local_directory_name, scratch_, kept_directory_name) == 0;
  if (!is_renamed && ::fstat(scratch_, &status) == 0)
    ::fchmod(scratch_, (status.st_mode & ALLPERMS) | kept_bit);
  kept_as_ = is_renamed ? kept_directory_name : local_directory_name;
  log::warning("the job's files stay in {} on this node; copy what you need from there, and then delete {}",
               escape((path_.parent_path() / kept_as_.load()).native()),
               escape(path_.parent_path().native()));
  ::syncfs(fd());
}

std::string LocalDirectory::describe_kept(const std::string& host) const {
  const char* name = kept_as_;
  if (name == nullptr) return "";
  return fmt::format("copy the job's files from {} on {}, since an export may lack some",
                     escape((path_.parent_path() / name).native()), escape(host));
}

void delete_local_directory(int scratch) {
  const activity::CallRoleScope local(activity::CallRole::local);
  const Directory parent(Storage::real(), Storage::real().duplicate(scratch), "scratch");
  parent.unlink(sentinel_name);
  if (!parent.find_directory(local_directory_name) || (parent.metadata().stat().mode & kept_bit) != 0) return;
  const Directory top = open_for_deletion(parent, local_directory_name);
  Deletion(top).run();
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
