// Works out when Slurm will end a job, and how the job and canny share the last seconds.
#pragma once

#include <optional>

#include "job/process/poll_set.hpp"
#include "job/slurm/scontrol.hpp"
#include "job/slurm/script_signals.hpp"

namespace canny {

// Returns the job's EndTime, or nothing if the controller gives none.
Deadline end_time_of(const SlurmJobInfo& info);

// Holds the moments of a job's end at its time limit, in their order.
struct TimeLimitSchedule {
  Clock::time_point sigterm_at;  // Slurm or canny sends SIGTERM to the job.
  Duration grace{};              // canny kills the job this much later.
  Duration drain_time{};         // canny may then ship for this long, and must then save the rest.
  Clock::time_point limit;       // Slurm sends its SIGTERM at this time, or up to half a minute later.

  [[nodiscard]] Clock::time_point save_at() const { return sigterm_at + grace + drain_time; }
};

// Asks the controller for its configuration when that is first needed, and remembers it.
class TimeLimitPlanner {
 public:
  // Returns the schedule that applies if Slurm sends its SIGTERM at this time, and canny outlives that.
  [[nodiscard]] TimeLimitSchedule after_sigterm(Clock::time_point time);
  // Returns nothing if the job has no time limit. If canny may not outlive the script's SIGTERM, all of the
  // schedule lies before the limit.
  [[nodiscard]] std::optional<TimeLimitSchedule> at_limit(const SlurmJobInfo& info, ReactionToSigterm script);
  // Returns a time that is no later than the `sigterm_at` of at_limit(). This needs no query.
  [[nodiscard]] static Deadline earliest_sigterm(const SlurmJobInfo& info, ReactionToSigterm script);

 private:
  const ClusterConfig& config();

  ClusterConfig config_;
  std::optional<Clock::time_point> config_asked_at_;  // A query that failed is repeated, but not at once.
  std::optional<std::chrono::minutes> over_time_limit_;
};

}  // namespace canny
