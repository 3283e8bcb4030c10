#include "cli/settings/target.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <boost/filesystem/operations.hpp>

#include "cli/settings/sources.hpp"
#include "job/capture/mount_table.hpp"
#include "job/control/watchdog.hpp"
#include "job/slurm/backlog_limit.hpp"
#include "job/slurm/slurm_job.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"
#include "txn/s3/target.hpp"

namespace canny {
namespace {

// A directory that does not exist on this node is compared as it is written.
Path resolve_allowed(const Path& directory) {
  if (is_object_url(directory.native())) return directory;
  boost::system::error_code error;
  const Path real = boost::filesystem::canonical(directory, error);
  return error ? Path(directory).remove_trailing_separator() : real;
}

}  // namespace

TargetOptions make_target(const Settings& settings, const Path& path) {
  TargetOptions target;
  target.path = resolve_target(path);
  target.workers.max = settings.limits.workers.value_or(std::max(target.workers.max, settings.workers));
  target.workers.fixed = std::min(settings.workers, target.workers.max);
  if (const std::optional<SlurmJob> job = SlurmJob::current()) {
    target.run_id = job->run_id();
    target.max_drain_time = [] { return BacklogLimit::instance().get(); };
  }
  target.is_covered = [](const Path& other) { return view_containing(other).has_value(); };
  target.liveness_check = owner_liveness_from_slurm;
  if (settings.give_up_after) target.retry_timeout = *settings.give_up_after;
  target.kill_imminent = &Watchdog::instance().urgent_flag();
  if (is_object_url(target.path.native())) use_object_store(target);
  return target;
}

void check_allowed(const SiteLimits& limits, const Path& target) {
  const std::string rules = escape(site_file().string());
  if (!limits.enabled) {
    throw Error(ErrorKind::usage, fmt::format("this site has switched canny off in {}", rules),
                "transactions that exist can still be committed, rolled back and recovered");
  }
  std::vector<std::string> allowed;
  for (const Path& directory : limits.allowed_targets) {
    if (is_within(target, resolve_allowed(directory))) return;
    allowed.push_back(escape(directory.string()));
  }
  if (allowed.empty()) return;
  throw Error(ErrorKind::usage,
              fmt::format("this site does not allow {} as a target", escape(target.string())),
              fmt::format("{} allows {}", rules, fmt::join(allowed, ", ")));
}

}  // namespace canny
