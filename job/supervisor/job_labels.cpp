#include "job/supervisor/job_labels.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <boost/filesystem/directory.hpp>
#include <boost/filesystem/operations.hpp>

#include "job/api/labels.hpp"
#include "job/slurm/path_pattern.hpp"
#include "job/slurm/submit_options.hpp"
#include "job/text/format.hpp"
#include "job/text/parse.hpp"
#include "txn/base/error.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

using OpenFiles = std::map<int, std::string>;  // The key is the file descriptor.

// canny opens its own files with O_CLOEXEC, so any other file descriptor came from the caller.
OpenFiles inherited_output_files() {
  OpenFiles files;
  boost::system::error_code error;
  for (const auto& entry : boost::filesystem::directory_iterator("/proc/self/fd", error)) {
    const auto fd = static_cast<int>(parse_number(entry.path().filename().native()));
    if (::fcntl(fd, F_GETFD) != 0 || (::fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY) continue;
    if (struct stat status{}; ::fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink > 0)
      files[fd] = boost::filesystem::read_symlink(entry.path(), error).native();
  }
  return files;
}

// A step's output goes through srun to the file that --output names, or else to srun's own stdout.
void add_files_of_srun(const PluginTask& task, const Submission& submission, OpenFiles& files) {
  const SubmitOptions options(submission.options);
  const std::optional<std::string> output = options.value("output", 'o');
  const std::optional<std::string> errors = options.value("error", 'e');
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    if (task.streams.size() == 2 && !task.streams[fd - 1].empty()) files[fd] = task.streams[fd - 1];
    const std::optional<std::string>& given = fd == STDERR_FILENO && errors ? errors : output;
    if (!given || given == "none" || given == "all" ||
        given->find_first_not_of("0123456789") == std::string::npos)
      continue;
    std::string path = *given;
    try {
      path = expand_in_job(*given);
    } catch (const Error&) {  // A pattern such as %t stands for several files, so it is kept as it is.
    }
    files[fd] = resolve(path).native();
  }
}

}  // namespace

std::map<std::string, std::string> job_labels(const JobPlan& plan, const SlurmJobInfo& info,
                                              const std::optional<Submission>& submission) {
  OpenFiles files = inherited_output_files();
  if (plan.task && plan.task->is_step && submission) add_files_of_srun(*plan.task, *submission, files);

  std::map<std::string, std::string> labels;
  for (const auto& [fd, path] : files) {
    if (is_within_any(path, plan.target_paths()))
      labels[fmt::format("{}{}", label::descriptor_prefix, fd)] = path;
  }
  // A `canny run` inside a script may have a redirection of its own, but the user looks for Slurm's log.
  const bool is_in_script = plan.slurm && plan.slurm->is_batch_step && !plan.slurm->is_batch_script();
  labels[label::log] = is_in_script ? info.field("StdOut") : files[STDOUT_FILENO];
  if (plan.task) labels[label::srun] = plan.task->seed;
  labels[label::job_name] = info.field("JobName");  // A script from stdin has no SLURM_JOB_NAME.
  if (submission) labels[label::script] = submission->script_path;
  labels[label::direct] = shell_join(plan.options.policy.direct);
  std::erase_if(labels, [](const auto& each) { return each.second.empty(); });
  return labels;
}

}  // namespace canny
