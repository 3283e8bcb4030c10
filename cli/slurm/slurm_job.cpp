#include "cli/slurm/slurm_job.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>

#include "cli/helper.hpp"
#include "cli/job/system.hpp"
#include "cli/settings/values.hpp"

namespace canny {
namespace {

bool is_one_of(const std::string& word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_under_way(const std::string& state) {
  return is_one_of(state, {"RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING", "SIGNALING"});
}

// As far as it fits in Owner::run_id.
std::string short_cluster_name(std::string name) {
  std::erase_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; });
  return name.empty() ? "-" : name.substr(0, 40);
}

}  // namespace

std::string slurm_job_name() {
  if (const uint64_t array = number_in_variable("SLURM_ARRAY_JOB_ID")) {
    return fmt::format("{}_{}", array, number_in_variable("SLURM_ARRAY_TASK_ID"));
  }
  const uint64_t job = number_in_variable("SLURM_JOB_ID");
  return job != 0 ? std::to_string(job) : "";
}

std::optional<SlurmJob> SlurmJob::current() {
  const SlurmJob job{.name = slurm_job_name(),
                     .cluster = short_cluster_name(environment_value("SLURM_CLUSTER_NAME").value_or("")),
                     .restarts = static_cast<unsigned>(number_in_variable("SLURM_RESTART_COUNT")),
                     .task = static_cast<pid_t>(number_in_variable("SLURM_TASK_PID")),
                     .is_batch_step = !environment_value("SLURM_STEP_ID")};
  // salloc's shell on a login node has some of the variables, and a daemon may keep all of a job long gone.
  if (job.name.empty() || !environment_value("SLURMD_NODENAME")) return std::nullopt;
  if (process_status(job.task, "Pid").empty()) return std::nullopt;
  return job;
}

bool SlurmJob::is_batch_script() const { return is_batch_step && task == main_pid(); }

std::string SlurmJob::run() const { return fmt::format("slurm.{}.{}.{}", cluster, name, restarts); }

// While a job's processes are being ended its state reads COMPLETING, whatever the cause.
Fate SlurmJob::fate(const JobRecord& record) const {
  const std::string state = record.field("JobState");
  const std::string reason = record.field("Reason");
  if (state.empty()) return Fate::unknown;
  if (number_in(record.field("PreemptTime")) != 0 || state == "PREEMPTED") return Fate::preempted;
  if (number_in(record.field("Restarts")) > restarts) return Fate::requeued;
  if (is_under_way(state)) return Fate::running;
  if (is_one_of(reason, {"TimeLimit", "DeadLine"}) || state == "TIMEOUT") return Fate::time_limit;
  if (reason == "NodeDown" || state == "NODE_FAIL") return Fate::node_failure;
  return Fate::cancelled;
}

Liveness ask_slurm_about(const Owner& owner) {
  const std::vector<std::string> parts = split(owner.run_id, '.');
  if (parts.size() != 4 || parts[0] != "slurm") return Liveness::unknown;
  // Storage is often shared among clusters, and another one's job of this number says nothing.
  static const std::string cluster = ClusterConfig::fetch().name;
  if (cluster.empty() || parts[1] != short_cluster_name(cluster)) return Liveness::unknown;
  // A manifest's name must not become an option of scontrol.
  if (std::isdigit(static_cast<unsigned char>(parts[2][0])) == 0) return Liveness::unknown;

  const JobRecord record = JobRecord::fetch(parts[2]);
  if (record.kind() == JobRecord::Kind::forgotten) return Liveness::dead;
  const std::string state = record.field("JobState");
  if (state.empty()) return Liveness::unknown;
  if (state == "COMPLETING") return Liveness::alive;
  const bool is_same_attempt = number_in(record.field("Restarts")) == number_in(parts[3]);
  return is_under_way(state) && is_same_attempt ? Liveness::alive : Liveness::dead;
}

}  // namespace canny
