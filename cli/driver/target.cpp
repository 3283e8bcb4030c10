#include "cli/driver/target.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/filesystem/operations.hpp>

#include "cli/settings/sources.hpp"
#include "cli/slurm/slurm_job.hpp"
#include "txn/base/escape.hpp"

namespace canny {

Path resolve(const Path& path) {
  if (path.empty()) throw Error(Failure::usage, "a directory's name is empty");
  boost::system::error_code error;
  Path resolved = path.is_absolute() ? Path("/") : boost::filesystem::current_path(error);
  if (error) throw IoError(error.value(), "find", "the working directory");
  for (const Path& part : path.relative_path()) {
    if (part.empty() || part == ".") continue;
    if (part == "..") {
      if (resolved.has_relative_path()) resolved.remove_filename();
      continue;
    }
    resolved /= part;
    if (!boost::filesystem::is_symlink(boost::filesystem::symlink_status(resolved, error))) continue;
    const Path real = boost::filesystem::canonical(resolved, error);
    if (error) throw IoError(error.value(), "follow the symlink", resolved.string());
    resolved = real;
  }
  return resolved;
}

bool is_within(const Path& path, const Path& directory) {
  return std::mismatch(directory.begin(), directory.end(), path.begin(), path.end()).first == directory.end();
}

Target make_target(const Settings& settings, const Path& path) {
  Target target;
  target.path = resolve(path);
  target.workers.most = settings.limits.workers.value_or(std::max(target.workers.most, settings.workers));
  target.workers.fixed = std::min(settings.workers, target.workers.most);
  if (const std::optional<SlurmJob> job = SlurmJob::current()) target.run = job->run();
  target.oracle = ask_slurm_about;
  return target;
}

void check_allowed(const Limits& limits, const Path& target) {
  const std::string rules = escape(site_file().string());
  if (!limits.enabled) {
    throw Error(Failure::usage, fmt::format("this site has switched canny off in {}", rules),
                "transactions that exist can still be committed, rolled back and recovered");
  }
  std::vector<std::string> allowed;
  for (const Path& directory : limits.allowed_targets) {
    boost::system::error_code error;  // a directory that this node lacks allows nothing more
    const Path real = boost::filesystem::canonical(directory, error);
    if (is_within(target, error ? Path(directory).remove_trailing_separator() : real)) return;
    allowed.push_back(escape(directory.string()));
  }
  if (allowed.empty()) return;
  throw Error(Failure::usage, fmt::format("this site does not allow {} as a target", escape(target.string())),
              fmt::format("{} allows {}", rules, fmt::join(allowed, ", ")));
}

}  // namespace canny
