#include "cli/driver/transaction_options.hpp"

#include <boost/filesystem/operations.hpp>

#include "cli/receipts/receipt_store.hpp"
#include "cli/settings/settings.hpp"
#include "cli/settings/target.hpp"
#include "job/api/labels.hpp"
#include "job/capture/mount_table.hpp"
#include "job/policy/object_store.hpp"
#include "job/process/environment.hpp"
#include "job/process/initial_state.hpp"
#include "job/slurm/slurm_job.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

// Returns 0 if the user can create files in the directory, and otherwise the errno.
int write_access_error(const Path& directory) {
  return ::access((directory / ".").c_str(), W_OK | X_OK) == 0 ? 0 : errno;
}

// Falls back to other directories, so that a job needs no flag even if its target contains /tmp.
Path default_scratch(const Path& first_choice, const std::vector<Path>& covered) {
  for (const Path& candidate : {first_choice, Path("/tmp"), Path("/var/tmp")}) {
    if (write_access_error(candidate) != 0 || is_within_any(resolve(candidate), covered)) continue;
    if (candidate != first_choice) {
      log::warning("cannot use {} as scratch; using {}", escape(first_choice.string()), candidate.string());
    }
    return candidate;
  }
  return first_choice;
}

std::optional<uint64_t> scratch_limit(const Settings& settings) {
  const std::optional<uint64_t>& site_limit = settings.limits.scratch_limit;
  if (!site_limit) return settings.scratch_limit;
  if (!settings.scratch_limit) return site_limit;
  return std::min(*settings.scratch_limit, *site_limit);
}

void warn_if_in_memory(const Path& scratch) {
  const std::string type = MountEntry::containing(scratch).type;
  if (type != "tmpfs" && type != "ramfs") return;
  log::warning("scratch {} is {}, which counts as the job's memory; see --scratch and --scratch-limit",
               escape(scratch.string()), type);
}

// Checks the rescue directory now, and creates it if it is missing. When it is needed, the job has already
// run, and it is too late to report a mistake.
std::optional<Path> usable_rescue(const Settings& settings, const std::vector<Path>& targets) {
  if (!settings.rescue) return std::nullopt;
  const Path rescue = resolve(*settings.rescue);
  const std::string name = escape(rescue.string());
  if (is_within_any(rescue, targets)) {
    throw Error(ErrorKind::usage, fmt::format("the rescue directory {} is inside the target", name),
                "give --rescue a directory on another file system");
  }
  ::mkdir(rescue.c_str(), S_IRWXU);
  if (const int code = write_access_error(rescue)) {
    throw Error(ErrorKind::usage, fmt::format("cannot use {} for rescue: {}", name, describe_errno(code)),
                "give --rescue a directory that you can write to");
  }
  return rescue;
}

JobDescription describe_job(const Invocation& invocation) {
  boost::system::error_code unknown;
  JobDescription job{.kind = invocation.command,
                     .command = {"canny", invocation.command},
                     .directory = boost::filesystem::current_path(unknown).string()};
  job.command.insert(job.command.end(), invocation.arguments.begin(), invocation.arguments.end());
  if (const std::string id = slurm_job_id(); !id.empty()) {
    job.labels[label::slurm_job] = id;
    if (const std::optional<std::string> name = environment_value("SLURM_JOB_NAME"))
      job.labels[label::job_name] = *name;
  }
  return job;
}

}  // namespace

Path usable_scratch(const Settings& settings, const std::vector<Path>& covered, MissingScratch if_missing) {
  const Path wanted = scratch_directory(settings);
  Path scratch = resolve(settings.scratch ? wanted : default_scratch(wanted, covered));
  const std::string name = escape(scratch.string());
  if (is_within_any(scratch, covered)) {
    throw Error(ErrorKind::usage, fmt::format("the scratch directory {} is inside the target", name),
                "name a local directory outside it with --scratch DIR");
  }
  // A setting such as /local/$USER names a directory that nobody has made on this node yet.
  if (settings.scratch && write_access_error(scratch) == ENOENT) {
    if (if_missing == MissingScratch::use_parent && write_access_error(scratch.parent_path()) == 0)
      return scratch.parent_path();
    if (::mkdir(scratch.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      throw Error(ErrorKind::usage, fmt::format("cannot use {} as scratch: {}", name, describe_errno(errno)),
                  "canny makes only the last directory of that path; name another with --scratch DIR");
    }
  }
  if (const int code = write_access_error(scratch)) {
    throw Error(ErrorKind::usage, fmt::format("cannot use {} as scratch: {}", name, describe_errno(code)),
                "name a local directory that you can write to with --scratch DIR");
  }
  return scratch;
}

std::chrono::seconds usable_keep_old(const Invocation& invocation, const Path& target) {
  if (!is_object_url(target.native())) return invocation.settings.keep_old;
  if (invocation.has("keep-old") && invocation.settings.keep_old.count() > 0) throw keep_old_error("--");
  return {};
}

std::vector<TransactionOptions> transaction_options(const Invocation& invocation,
                                                    const std::vector<Path>& targets, WriterKind writer) {
  const Settings& settings = invocation.settings;
  for (const Path& target : targets) check_allowed(settings.limits, target);
  TransactionOptions common{.job = describe_job(invocation), .writer = writer, .umask = original_umask()};
  const bool is_job = writer == WriterKind::job;
  common.scratch =
      usable_scratch(settings, is_job ? targets : std::vector<Path>(),
                     invocation.has("dry-run") ? MissingScratch::use_parent : MissingScratch::create);
  common.scratch_limit = scratch_limit(settings);
  common.keep_old = usable_keep_old(invocation, targets.front());
  common.checksums = settings.checksums;
  if (is_job && !common.scratch_limit) warn_if_in_memory(common.scratch);
  if (!invocation.has("dry-run")) common.rescue = usable_rescue(settings, targets);
  std::vector<TransactionOptions> all(targets.size(), common);
  for (size_t i = 0; i < all.size(); ++i) all[i].target = make_target(settings, targets[i]);
  return all;
}

}  // namespace canny
