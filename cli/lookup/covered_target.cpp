#include "cli/lookup/covered_target.hpp"

#include <fmt/core.h>

#include "job/api/error_report.hpp"
#include "job/capture/mount_table.hpp"
#include "job/process/environment.hpp"
#include "job/protocol/variables.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"

namespace canny {

bool is_covered_by_job(const Path& path) {
  if (view_containing(path)) return true;
  // Shared capture mounts no view. The variables alone prove nothing, since a job that this one has submitted
  // may inherit them.
  const std::optional<std::string> out = environment_value(protocol::out_variable);
  return environment_value(protocol::id_variable) && out && is_within(path, *out) &&
         MountEntry::containing(*out).point == *out;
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
