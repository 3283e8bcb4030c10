#include "job/slurm/job_identity.hpp"

#include <fmt/core.h>

#include <vector>

#include "job/process/environment.hpp"
#include "job/process/proc_files.hpp"
#include "job/process/proc_ids.hpp"
#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "job/text/parse.hpp"
#include "txn/base/mutex.hpp"

namespace canny {
namespace {

struct OwnJob {
  Mutex mutex;
  std::optional<JobIdentity> from_plugin GUARDED_BY(mutex);
  std::optional<SlurmJobInfo> info GUARDED_BY(mutex);
};

OwnJob& own_job() {
  static OwnJob instance;
  return instance;
}

JobIdentity guess_from_variables() {
  return {.job = environment_number("SLURM_JOB_ID"),
          .array = environment_number("SLURM_ARRAY_JOB_ID"),
          .array_task = environment_number("SLURM_ARRAY_TASK_ID"),
          .restarts = static_cast<unsigned>(environment_number("SLURM_RESTART_COUNT")),
          .is_certain = false};
}

}  // namespace

std::optional<JobIdentity> JobIdentity::from(uint64_t job, const SlurmJobInfo& info) {
  if (parse_number(info.field("JobId")) != job) return std::nullopt;
  return JobIdentity{.job = job,
                     .array = parse_number(info.field("ArrayJobId")),
                     .array_task = parse_number(info.field("ArrayTaskId")),
                     .restarts = static_cast<unsigned>(parse_number(info.field("Restarts")))};
}

std::string JobIdentity::name() const {
  if (array != 0) return fmt::format("{}_{}", array, array_task);
  return job != 0 ? std::to_string(job) : "";
}

// An array's last task has the array's id, which no other job can have.
std::string JobIdentity::safe_name() const {
  return is_certain || array == job ? name() : std::to_string(job);
}

std::string JobIdentity::encode() const {
  return protocol::encode_list(
      {std::to_string(job), std::to_string(restarts), std::to_string(array), std::to_string(array_task)});
}

void adopt_identity_from_plugin() {
  const std::vector<std::string> fields =
      protocol::decode_list(environment_value(protocol::identity_variable).value_or(""));
  const uint64_t job = environment_number("SLURM_JOB_ID");
  if (fields.size() != 4 || (fields[0] != "0" && parse_number(fields[0]) != job)) return;
  OwnJob& own = own_job();
  const MutexLock lock(own.mutex);
  own.from_plugin = {.job = job,
                     .array = parse_number(fields[2]),
                     .array_task = parse_number(fields[3]),
                     .restarts = static_cast<unsigned>(parse_number(fields[1]))};
}

JobIdentity own_job_identity() {
  const JobIdentity guess = guess_from_variables();
  if (guess.job == 0) return {};
  {
    OwnJob& own = own_job();
    const MutexLock lock(own.mutex);
    if (own.from_plugin) return *own.from_plugin;
    // Slurm would have set these variables for a batch script. A step gets them only through srun, whose
    // environment may have been cleared.
    if (!own.info && guess.array == 0 && guess.restarts == 0 &&
        is_batch_task(static_cast<pid_t>(environment_number("SLURM_TASK_PID"))))
      return {.job = guess.job};
  }
  return JobIdentity::from(guess.job, own_job_info()).value_or(guess);
}

SlurmJobInfo own_job_info() {
  OwnJob& own = own_job();
  const MutexLock lock(own.mutex);
  if (own.info) return *own.info;
  const std::string name = own.from_plugin.value_or(guess_from_variables()).safe_name();
  return own.info.emplace(name.empty() ? SlurmJobInfo() : SlurmJobInfo::fetch(name));
}

bool is_batch_task(pid_t task) {
  // The task's parent calls itself "slurmstepd: [81234.batch]". /proc may hide it from users.
  const std::string title = read_whole_file("/proc/" + proc_status_field(task, "PPid") + "/cmdline");
  if (title.starts_with("slurmstepd: [")) return title.find(".batch") != std::string::npos;
  const std::string groups = read_whole_file(fmt::format("/proc/{}/cgroup", pid_in_proc(task)));
  if (groups.find("/step_") != std::string::npos) return groups.find("/step_batch") != std::string::npos;
  // Since Slurm 26.05 a batch script has a step id too, which is printed with a sign.
  const std::string step = environment_value("SLURM_STEP_ID").value_or("-5");
  return step == "-5" || parse_number(step) == protocol::batch_step;
}

}  // namespace canny
