// The shared directory of --capture=shared. It is a hidden directory on the target that a job writes to
// directly, from any number of nodes. An ordinary commit moves its entries into the target.
//
// If the target has content, stagers/directory seeds the directory with it, and later feeds the job's changes
// to the workspace. Otherwise every entry is new, and build_plan() needs nothing but the directory itself. So
// another process can do that, after a stall.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/base/attributes.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/mutex.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/multinode_layout.hpp"
#include "txn/format/plan.hpp"
#include "txn/format/records.hpp"
#include "txn/storage/directory_cache.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

class SharedDirectory : Immovable {
 public:
  // Creates the directory. It gets the target's own permissions, and all that a new directory inherits from
  // the target.
  static std::unique_ptr<SharedDirectory> make(OpenTarget& target, const std::string& transaction);
  // Returns null if the transaction has no shared directory.
  static std::unique_ptr<SharedDirectory> find(OpenTarget& target, const std::string& transaction);

  SharedDirectory(OpenTarget& target, std::string transaction, Directory directory);

  [[nodiscard]] const Directory& directory() const { return *directory_; }
  [[nodiscard]] const DirectoryRef& directory_ref() const { return directory_; }

  // On return, all that this node's processes have written is on the target.
  void flush() const;
  // Returns false if the directory cannot be listed.
  [[nodiscard]] bool is_empty() const;

  // A `seeded` directory can be neither committed nor saved, until the workspace has all changes and it is
  // `surveyed`. Any thread may call these two.
  enum class State { unseeded, seeded, surveyed };
  void set_state(State state) { state_ = state; }
  [[nodiscard]] State state() const { return state_; }

  // Renames the directory, so that it belongs to another interval of the transaction. A bind follows it. If
  // this throws, the next call of require_existence() tries the rename again.
  void move_to(const std::string& interval);

  // Throws DataLoss if something has deleted the directory.
  void require_existence() const;
  // Syncs every entry, appends the output records to the manifest, and returns the changes. Call this only
  // for an unseeded directory, when no process writes any more. If a write has been lost, this throws an
  // Error that is not an IoError, because a retry would only hide the loss.
  Plan build_plan(Manifest& manifest);

  // Any thread may call these two. They report nothing until build_plan() has returned.
  [[nodiscard]] std::vector<Output> outputs() const;
  void add_statistics(Statistics& statistics) const;

 private:
  [[nodiscard]] std::string interval() const EXCLUDES(name_mutex_);
  void finish_move() const REQUIRES(name_mutex_);
  [[nodiscard]] std::string name() const { return shared_directory_name(interval()); }

  OpenTarget& target_;
  const DirectoryRef directory_;
  // These are the directory's attributes just after its creation. A process that resumes the transaction does
  // not know them.
  std::optional<Attributes> created_;
  std::atomic<State> state_ = State::unseeded;

  mutable Mutex name_mutex_;  // This is held during calls to the target.
  std::string interval_ GUARDED_BY(name_mutex_);
  // After a rename has failed, the directory may still have the name of this interval.
  mutable std::optional<std::string> moving_from_ GUARDED_BY(name_mutex_);

  mutable Mutex mutex_;
  std::vector<Output> outputs_ GUARDED_BY(mutex_);
  uint64_t bytes_ GUARDED_BY(mutex_) = 0;
};

}  // namespace canny
