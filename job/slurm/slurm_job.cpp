#include "job/slurm/slurm_job.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>

#include "job/process/environment.hpp"
#include "job/process/helper_process.hpp"
#include "job/process/proc_files.hpp"
#include "job/text/parse.hpp"

namespace canny {
namespace {

bool is_one_of(const std::string& value, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, value) != choices.end();
}

bool is_active_state(const std::string& state) {
  return is_one_of(state, {"RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING", "SIGNALING"});
}

// Reduces the name to the characters and the length that Owner::run_id allows.
std::string short_cluster_name(std::string name) {
  std::erase_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; });
  return name.empty() ? "-" : name.substr(0, 40);
}

}  // namespace

std::string slurm_job_id() {
  if (const uint64_t array = environment_number("SLURM_ARRAY_JOB_ID")) {
    return fmt::format("{}_{}", array, environment_number("SLURM_ARRAY_TASK_ID"));
  }
  const uint64_t job = environment_number("SLURM_JOB_ID");
  return job != 0 ? std::to_string(job) : "";
}

std::optional<SlurmJob> SlurmJob::current() {
  const SlurmJob job{.id = slurm_job_id(),
                     .cluster = short_cluster_name(environment_value("SLURM_CLUSTER_NAME").value_or("")),
                     .restarts = static_cast<unsigned>(environment_number("SLURM_RESTART_COUNT")),
                     .task_pid = static_cast<pid_t>(environment_number("SLURM_TASK_PID")),
                     .is_batch_step = !environment_value("SLURM_STEP_ID")};
  // The variables alone prove nothing. The shell of salloc on a login node has some of them, and a daemon may
  // keep all of them long after its job has ended.
  if (job.id.empty() || !environment_value("SLURMD_NODENAME")) return std::nullopt;
  if (proc_status_field(job.task_pid, "Pid").empty()) return std::nullopt;
  return job;
}

bool SlurmJob::is_batch_script() const { return is_batch_step && task_pid == main_pid(); }

std::string SlurmJob::run_id() const { return fmt::format("slurm.{}.{}.{}", cluster, id, restarts); }

// While Slurm is ending a job's processes, JobState is COMPLETING for every cause. So the cause must come
// from other fields.
SlurmJobState SlurmJob::slurm_state(const SlurmJobInfo& info) const {
  const std::string state = info.field("JobState");
  const std::string reason = info.field("Reason");
  if (state.empty()) return SlurmJobState::unknown;
  if (parse_number(info.field("PreemptTime")) != 0 || state == "PREEMPTED") return SlurmJobState::preempted;
  if (parse_number(info.field("Restarts")) > restarts) return SlurmJobState::requeued;
  if (is_active_state(state)) return SlurmJobState::running;
  if (is_one_of(reason, {"TimeLimit", "DeadLine"}) || state == "TIMEOUT") return SlurmJobState::time_limit;
  if (reason == "NodeDown" || state == "NODE_FAIL") return SlurmJobState::node_failure;
  return SlurmJobState::cancelled;
}

Liveness owner_liveness_from_slurm(const Owner& owner) {
  const std::vector<std::string> fields = split(owner.run_id, '.');
  if (fields.size() != 4 || fields[0] != "slurm") return Liveness::unknown;
  // Clusters often share storage, and the same job id on another cluster is an unrelated job.
  static const std::string cluster = ClusterConfig::fetch().name;
  if (cluster.empty() || fields[1] != short_cluster_name(cluster)) return Liveness::unknown;
  // The job id comes from the name of a manifest, and scontrol must not be able to take it for an option.
  if (std::isdigit(static_cast<unsigned char>(fields[2][0])) == 0) return Liveness::unknown;

  const SlurmJobInfo info = SlurmJobInfo::fetch(fields[2]);
  if (info.kind() == SlurmJobInfo::Kind::forgotten) return Liveness::dead;
  const std::string state = info.field("JobState");
  if (state.empty()) return Liveness::unknown;
  if (state == "COMPLETING") return Liveness::alive;
  const bool is_same_attempt = parse_number(info.field("Restarts")) == parse_number(fields[3]);
  return is_active_state(state) && is_same_attempt ? Liveness::alive : Liveness::dead;
}

}  // namespace canny
