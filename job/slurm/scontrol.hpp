// Queries Slurm's controller. The queries run the scontrol program, because the interface of libslurm changes
// with each release.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace canny {

// Runs scontrol and returns its stdout. If it fails, throws an Error that quotes its stderr.
std::string scontrol(std::vector<std::string> arguments);

// Holds the output of `scontrol show job`. Times are in seconds since 1970.
class SlurmJobInfo {
 public:
  // `unavailable` means that the query failed, and `forgotten` that the controller does not know the job id.
  enum class Kind { unavailable, forgotten, known };

  SlurmJobInfo() = default;
  // The id of an array's last task also stands for the whole array, and that of a heterogeneous job for all
  // its parts. So the text may have several records. This takes the one whose JobId is `job`, or else the
  // first.
  explicit SlurmJobInfo(std::string_view text, const std::string& job = {});
  static SlurmJobInfo fetch(const std::string& job);

  [[nodiscard]] Kind kind() const { return kind_; }
  // Returns an empty string if the field is missing or "(null)".
  [[nodiscard]] std::string field(const std::string& key) const;

 private:
  Kind kind_ = Kind::unavailable;
  std::map<std::string, std::string> fields_;
};

// Holds values from `scontrol show config`. If the query fails, they are Slurm's defaults or empty.
struct ClusterConfig {
  std::string name;
  std::chrono::seconds kill_wait{30};       // Slurm waits this long between SIGTERM and SIGKILL.
  std::chrono::minutes over_time_limit{0};  // A job may exceed its time limit by this much.
  std::string preempt_type;                 // An example is "preempt/qos".
  std::string preempt_mode;                 // An example is "GANG,SUSPEND".
  std::string srun_prolog;                  // srun runs this program before it launches a step.

  static ClusterConfig fetch();
};

// These return a field of the controller's record, or an empty string if the query fails.
std::string partition_field(const std::string& partition, const std::string& key);
std::string qos_field(const std::string& qos, const std::string& key);

// Returns true if the controller says that it has no such step. That is so once all of its tasks have ended.
bool is_step_gone(const std::string& job, const std::string& step);

// Returns the release of the installed scontrol, such as 2205, or 0. This does not ask the controller.
unsigned slurm_release();

}  // namespace canny
