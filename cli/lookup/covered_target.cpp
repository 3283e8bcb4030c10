#include "cli/lookup/covered_target.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "job/api/error_report.hpp"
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
  // Shared capture mounts no view, so only the job's variables name its directory.
  std::optional<Path> out;
  bool is_out_mounted = false;

  [[nodiscard]] bool has_in_view(const Path& path) const {
    return std::ranges::any_of(views, [&](const Path& view) { return is_within(path, view); });
  }
};

EnclosingJobs find_enclosing_jobs() {
  EnclosingJobs jobs;
  if (environment_value(protocol::id_variable)) jobs.out = environment_value(protocol::out_variable);
  for (const MountEntry& mount : MountEntry::all()) {
    if (mount.type == protocol::view_type) jobs.views.push_back(mount.point);
    if (jobs.out && mount.point == *jobs.out) jobs.is_out_mounted = true;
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
  return jobs.has_in_view(path) || (jobs.out && jobs.is_out_mounted && is_within(path, *jobs.out));
}

bool joins_job(const Path& directory) {
  const EnclosingJobs& jobs = enclosing_jobs();
  return jobs.has_in_view(directory) || (jobs.out && is_within(directory, resolve(*jobs.out)));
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
