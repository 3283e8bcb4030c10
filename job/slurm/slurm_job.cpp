#include "job/slurm/slurm_job.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>

#include "job/process/environment.hpp"
#include "job/process/helper_process.hpp"
#include "job/process/proc_files.hpp"
#include "job/process/signals.hpp"
#include "job/slurm/job_identity.hpp"
#include "job/text/parse.hpp"

namespace canny {
namespace {

// In a run id, this follows a restart count that may belong to another job.
constexpr const char* uncertain_mark = "u";

bool is_one_of(const std::string& value, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, value) != choices.end();
}

// Reads "[DAYS-]HOURS:MINUTES:SECONDS". Returns 0 for a word such as UNLIMITED.
uint64_t seconds_of(const std::string& text) {
  const size_t clock = text.find('-') + 1;
  uint64_t seconds = 0;
  for (const std::string& part : split(text.substr(clock), ':')) seconds = seconds * 60 + parse_number(part);
  return seconds + (clock > 0 ? parse_number(text.substr(0, clock - 1)) * 24 * 60 * 60 : 0);
}

enum class Preemption { unknown, suspends, ends };

// Reads a PreemptMode, such as "GANG,SUSPEND".
Preemption preemption_in(const std::string& mode) {
  for (const std::string& word : split(mode, ',')) {
    if (word == "SUSPEND") return Preemption::suspends;
    if (word == "CANCEL" || word == "REQUEUE") return Preemption::ends;
  }
  return Preemption::unknown;
}

// Asks the controller what a preemption does to this job.
Preemption preemption_of(const SlurmJobInfo& info) {
  const ClusterConfig config = ClusterConfig::fetch();
  if (config.preempt_mode.empty()) return Preemption::unknown;
  if (config.preempt_mode.find("GANG") == std::string::npos) return Preemption::ends;
  if (config.preempt_type != "preempt/qos")
    return preemption_in(partition_field(info.field("Partition"), "PreemptMode"));
  const std::string mode = qos_field(info.field("QOS"), "PreemptMode");
  // A QOS that sets no mode has the cluster's. Slurm prints "OFF" for it.
  const bool has_cluster_mode = !mode.empty() && preemption_in(mode) == Preemption::unknown;
  return preemption_in(has_cluster_mode ? config.preempt_mode : mode);
}

// Slurm also sets PreemptTime for a job that it only suspends for a while, and never clears it afterwards. A
// real preemption moves the job's end forward, to the end of its grace time.
bool is_preempted(const SlurmJobInfo& info) {
  const std::string state = info.field("JobState");
  const auto time = [&](const char* key) { return parse_number(info.field(key)); };
  if (state == "PREEMPTED") return true;
  if (time("PreemptTime") == 0) return false;
  const bool was_suspended = time("SuspendTime") >= time("PreemptTime");
  if (!is_active_state(state)) return !was_suspended;

  constexpr uint64_t unlimited = uint64_t{364} * 24 * 60 * 60;  // Such a job ends a year after its start.
  const uint64_t limit = seconds_of(info.field("TimeLimit"));
  // A change of the job's EndTime leaves its limit rounded to minutes.
  if (time("EndTime") != 0 && time("EndTime") + 60 < time("StartTime") + (limit != 0 ? limit : unlimited))
    return true;
  // The grace time may reach to the job's own limit, and only the job's steps get its SIGTERM. In doubt, the
  // output is held.
  if (!was_suspended && SignalCatcher::has_seen(SIGTERM)) return true;
  const Preemption preemption = preemption_of(info);
  return preemption == Preemption::unknown ? !was_suspended : preemption == Preemption::ends;
}

// Reduces the name to the characters and the length that Owner::run_id allows.
std::string short_cluster_name(std::string name) {
  std::erase_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; });
  return name.empty() ? "-" : name.substr(0, 40);
}

}  // namespace

std::string slurm_job_id() { return own_job_identity().name(); }

// The variables alone prove nothing. The shell of salloc on a login node has some of them, and a daemon may
// keep all of them long after its job has ended.
bool is_in_slurm_job() {
  return environment_number("SLURM_JOB_ID") != 0 && environment_value("SLURMD_NODENAME") &&
         !proc_status_field(static_cast<pid_t>(environment_number("SLURM_TASK_PID")), "Pid").empty();
}

bool is_active_state(const std::string& state) {
  return is_one_of(state, {"RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING", "SIGNALING"});
}

std::optional<SlurmJob> SlurmJob::current() {
  if (!is_in_slurm_job()) return std::nullopt;
  const JobIdentity identity = own_job_identity();
  const auto task = static_cast<pid_t>(environment_number("SLURM_TASK_PID"));
  const bool is_batch = is_batch_task(task);
  return SlurmJob{.id = identity.safe_name(),
                  .cluster = short_cluster_name(environment_value("SLURM_CLUSTER_NAME").value_or("")),
                  .restarts = identity.restarts,
                  .are_restarts_certain = identity.is_certain || (identity.restarts == 0 && is_batch),
                  .task_pid = task,
                  .is_batch_step = is_batch};
}

bool SlurmJob::is_batch_script() const { return is_batch_step && task_pid == main_pid(); }

std::string SlurmJob::run_id() const {
  return fmt::format("slurm.{}.{}.{}{}", cluster, id, restarts, are_restarts_certain ? "" : uncertain_mark);
}

// While Slurm is ending a job's processes, JobState is COMPLETING for every cause. So the cause must come
// from other fields.
SlurmJobState SlurmJob::slurm_state(const SlurmJobInfo& info) const {
  const std::string state = info.field("JobState");
  const std::string reason = info.field("Reason");
  if (state.empty()) return SlurmJobState::unknown;
  if (is_preempted(info)) return SlurmJobState::preempted;
  const bool may_be_requeued = are_restarts_certain || !is_active_state(state);
  if (may_be_requeued && parse_number(info.field("Restarts")) > restarts) return SlurmJobState::requeued;
  if (is_active_state(state)) return SlurmJobState::running;
  if (is_one_of(reason, {"TimeLimit", "DeadLine"}) || state == "TIMEOUT") return SlurmJobState::time_limit;
  if (reason == "NodeDown" || state == "NODE_FAIL") return SlurmJobState::node_failure;
  if (reason == "OutOfMemory" || state == "OUT_OF_MEMORY") return SlurmJobState::out_of_memory;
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
  const bool is_same_attempt =
      fields[3].ends_with(uncertain_mark) || parse_number(info.field("Restarts")) == parse_number(fields[3]);
  return is_active_state(state) && is_same_attempt ? Liveness::alive : Liveness::dead;
}

}  // namespace canny
