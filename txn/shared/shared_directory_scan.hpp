// The survey of a shared directory. Its calls go to the target, so they run in parallel and are retried.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "txn/base/mutex.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/records.hpp"
#include "txn/shared/directory_survey.hpp"

namespace canny {

class SharedDirectoryScan final : public DirectorySurvey {
 public:
  enum class Purpose {
    list,
    sync,  // The survey also syncs each file and directory.
    // The survey also gives the owner all permissions on each directory, so that it misses no entry and the
    // commit can move each one. It reports the modes that the directories had before.
    sync_and_unlock,
  };

  // The constructor runs the whole survey.
  SharedDirectoryScan(OpenTarget& target, const DirectoryRef& shared, Purpose purpose);

  // Returns a record for each entry. The shared directory has the id `first_id`, to which each other entry
  // adds its index.
  [[nodiscard]] std::vector<OutputRecord> records(const std::string& transaction, InodeId first_id) const;

  // A chmod rewrites an NFSv4 ACL. So this returns the earlier ACL of each entry that
  // Purpose::sync_and_unlock has found inaccessible to its owner. The key is the entry's index.
  [[nodiscard]] std::map<size_t, std::string> acls_before_unlock() const;

  void for_each(size_t count, const std::function<void(size_t)>& task) override;

 private:
  void attempt(Level level, const std::function<void()>& step) override;
  std::vector<DirectoryItem> list(size_t index, const Directory& directory) override;
  void visit(size_t index) override;
  void unlock(size_t index);

  OpenTarget& target_;
  const Purpose purpose_;

  mutable Mutex mutex_;
  std::map<size_t, std::string> acls_ GUARDED_BY(mutex_);
};

}  // namespace canny
