// Questions to Slurm's controller. They go through scontrol, because libslurm changes with each release.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace canny {

// Returns its stdout. Throws an Error with its complaint.
std::string scontrol(std::vector<std::string> arguments);

// What `scontrol show job` says. Times are in seconds since 1970.
class JobRecord {
 public:
  enum class Kind { unavailable, forgotten, known };

  JobRecord() = default;
  explicit JobRecord(std::string_view text);
  static JobRecord fetch(const std::string& job);

  [[nodiscard]] Kind kind() const { return kind_; }
  // Empty if it is missing or "(null)".
  [[nodiscard]] std::string field(const std::string& key) const;

 private:
  Kind kind_ = Kind::unavailable;
  std::map<std::string, std::string> fields_;
};

// What `scontrol show config` says, with Slurm's defaults for what cannot be found out.
struct ClusterConfig {
  std::string name;
  std::chrono::seconds kill_wait{30};       // from SIGTERM to SIGKILL
  std::chrono::minutes over_time_limit{0};  // from a job's limit to SIGTERM

  static ClusterConfig fetch();
};

}  // namespace canny
