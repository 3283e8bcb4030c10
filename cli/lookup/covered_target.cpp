#include "cli/lookup/covered_target.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "job/api/error_report.hpp"
#include "job/capture/local_mounts.hpp"
#include "job/capture/mount_table.hpp"
#include "job/process/environment.hpp"
#include "job/protocol/mounter.hpp"
#include "job/protocol/variables.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

// Describes the jobs that this process is part of. They do not change while it runs.
struct EnclosingJobs {
  std::vector<Path> views;
  // Shared capture mounts no view, so only the job's variables name its directories.
  std::vector<Path> outs;
  std::vector<Path> mounted_outs;
};

EnclosingJobs find_enclosing_jobs() {
  EnclosingJobs jobs;
  if (environment_value(protocol::id_variable)) jobs.outs = inherited_out_directories();
  for (const MountEntry& mount : MountEntry::all()) {
    if (mount.type == protocol::view_type) jobs.views.push_back(mount.point);
    if (std::ranges::count(jobs.outs, mount.point) > 0) jobs.mounted_outs.push_back(mount.point);
  }
  return jobs;
}

const EnclosingJobs& enclosing_jobs() {
  static const EnclosingJobs jobs = find_enclosing_jobs();
  return jobs;
}

}  // namespace

// The variables alone prove nothing, since a job that this one has submitted may inherit them.
bool is_covered_by_job(const Path& path) {
  const EnclosingJobs& jobs = enclosing_jobs();
  return is_within_any(path, jobs.views) || is_within_any(path, jobs.mounted_outs);
}

bool joins_job(const Path& directory) {
  const EnclosingJobs& jobs = enclosing_jobs();
  return is_within_any(directory, jobs.views) ||
         std::ranges::any_of(jobs.outs, [&](const Path& out) { return is_within(directory, resolve(out)); });
}

Error covered_target_error(const Path& target) {
  return {ErrorKind::usage,
          fmt::format("this command runs inside a job, which cannot see the transactions in {}",
                      escape(target.native())),
          "the job's own output covers that directory; run the command before the job starts, or from "
          "outside it"};
}

bool warn_if_covered(const Path& target) {
  if (!is_covered_by_job(target)) return false;
  log::warning("{}", describe(ErrorReport::from(covered_target_error(target))));
  return true;
}

}  // namespace canny
