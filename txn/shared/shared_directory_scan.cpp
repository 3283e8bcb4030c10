#include "txn/shared/shared_directory_scan.hpp"

#include <fcntl.h>

#include <cerrno>
#include <optional>
#include <utility>

#include "txn/base/acl.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/multinode_layout.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

SharedDirectoryScan::SharedDirectoryScan(OpenTarget& target, const DirectoryRef& shared, Purpose purpose)
    : DirectorySurvey(shared), target_(target), purpose_(purpose) {
  run();
}

std::vector<OutputRecord> SharedDirectoryScan::records(const std::string& transaction,
                                                       InodeId first_id) const {
  std::vector<OutputRecord> all{
      {.id = first_id, .name = shared_directory_name(transaction), .staged_in = root_inode}};
  for (size_t i = 1; i < entries().size(); ++i) {
    const SurveyedEntry& entry = entries()[i];
    if (entry.attributes.mode == 0) continue;
    all.push_back({.id = first_id + i,
                   .parent = entry.parent == 0 ? root_inode : first_id + entry.parent,
                   .name = entry.name,
                   .mode = entry.attributes.mode,
                   .size = entry.attributes.is_file() ? entry.attributes.size : 0,
                   .staged_in = first_id + entry.parent,
                   .complete = purpose_ != Purpose::list || !entry.attributes.is_file()});
  }
  return all;
}

void SharedDirectoryScan::for_each(size_t count, const std::function<void(size_t)>& task) {
  target_.pool().for_each(count, task);
}

// The job may have made an entry inaccessible to its own user. The survey can skip such an entry, because the
// commit moves it together with its parent directory. But no error is ignored at the top level, because an
// entry that is missed there would be deleted with the shared directory. In a seeded directory, that
// holds at every level.
void SharedDirectoryScan::attempt(Level level, const std::function<void()>& step) {
  try {
    retry_transient(target_.options(), step);
  } catch (const IoError& error) {
    if (level == Level::top || purpose_ == Purpose::sync_and_unlock ||
        (error.code() != EACCES && error.code() != EPERM && error.code() != ENOENT))
      throw;
  }
}

std::vector<DirectoryItem> SharedDirectoryScan::list(size_t /*index*/, const Directory& directory) {
  std::vector<DirectoryItem> items = directory.list();
  if (purpose_ != Purpose::list) directory.sync();
  return items;
}

std::map<size_t, std::string> SharedDirectoryScan::acls_before_unlock() const {
  const MutexLock lock(mutex_);
  return acls_;
}

// A file keeps its mode here, but each reader of an unreadable one has to change that.
void SharedDirectoryScan::unlock(size_t index) {
  const SurveyedEntry& entry = entries()[index];
  const bool is_directory = entry.attributes.is_directory();
  const uint32_t needed = is_directory ? S_IRWXU : entry.attributes.is_file() ? S_IRUSR : 0;
  if ((entry.attributes.mode & needed) == needed) return;
  std::optional<std::string> nfs4_acl;
  attempt(Level::below, [&] { nfs4_acl = open(entry.parent)->at(entry.name).xattr(acl::nfs4_key); });
  if (nfs4_acl) {
    const MutexLock lock(mutex_);
    acls_[index] = std::move(*nfs4_acl);
  }
  if (!is_directory) return;
  attempt(Level::below, [&] {
    open(entry.parent)->at(entry.name).set_permissions(entry.attributes.permissions() | S_IRWXU);
  });
}

void SharedDirectoryScan::visit(size_t index) {
  const SurveyedEntry& entry = entries()[index];
  if (purpose_ == Purpose::sync_and_unlock) unlock(index);
  if (!entry.attributes.is_file() || purpose_ == Purpose::list) return;
  std::optional<File> file;
  attempt(Level::below, [&] { file = open(entry.parent)->open_own_file(entry.name, O_RDONLY); });
  try {
    if (file) file->sync();
  } catch (const IoError& error) {
    throw Error(ErrorKind::io, "cannot keep all that the job wrote to " + escape(path_of(index)) + ": " +
                                   describe_errno(error.code()));
  }
}

}  // namespace canny
