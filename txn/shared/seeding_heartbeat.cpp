#include "txn/shared/seeding_heartbeat.hpp"

#include <optional>

#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/multinode_layout.hpp"

namespace canny {

SeedingHeartbeat::SeedingHeartbeat(const SharedDirectory& shared) {
  thread_ = start_thread([this, &shared] {
    const activity::CallRoleScope heartbeat(activity::CallRole::heartbeat);
    const auto must_stop = [this]() REQUIRES(mutex_) { return must_stop_; };
    MutexLock lock(mutex_);
    while (!wakeup_.wait_for(lock, tuning::seeding_heartbeat_interval, must_stop)) {
      try {
        shared.directory().metadata().apply({.accessed = Timestamp::now()});
      } catch (const std::exception& error) {
        log::debug("{}", error.what());
      }
    }
  });
}

SeedingHeartbeat::~SeedingHeartbeat() {
  {
    const MutexLock lock(mutex_);
    must_stop_ = true;
  }
  wakeup_.notify_all();
  thread_.join();
}

bool SeedingHeartbeat::is_beating(OpenTarget& target, const std::string& transaction) {
  const auto change_time = [&] {
    std::optional<Attributes> found;
    retry_transient(target.options(), [&] {
      if (target.root().metadata().exists())
        found = target.root().at(shared_directory_name(transaction)).find(Freshness::fresh);
    });
    return found ? std::optional(found->changed) : std::nullopt;
  };
  const std::optional<Timestamp> before = change_time();
  if (!before) return false;
  // The first node may be busy, and some file systems store only whole seconds.
  std::this_thread::sleep_for(target.root().cache_lifetime() + 6 * tuning::seeding_heartbeat_interval);
  return change_time() != before;
}

}  // namespace canny
