#include "job/slurm/time_limit.hpp"

#include <algorithm>
#include <ctime>

#include "job/text/parse.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

// canny needs this long to stop shipping, to save a small backlog, and to report.
constexpr Duration time_to_stall = 3s;
constexpr Duration min_early_share = 5s;

// A job that is stopped before its limit loses both shares of KillWait from its own time. These limits keep
// that loss small for a short job.
struct EarlyShares {
  Duration job;
  Duration canny;
};

EarlyShares max_early_shares(const SlurmJobInfo& info) {
  const auto time = [&](const char* key) { return std::chrono::seconds(parse_number(info.field(key))); };
  const Duration length = time("EndTime") - time("StartTime");
  return {std::max(length / 4, min_early_share), std::max(length / 12, min_early_share)};
}

// A partition's own value overrides the cluster's.
std::chrono::minutes over_time_limit_of(const SlurmJobInfo& info, const ClusterConfig& config) {
  const std::string value = partition_field(info.field("Partition"), "OverTimeLimit");
  if (value.empty() || value == "NONE") return config.over_time_limit;
  return value == "UNLIMITED" ? std::chrono::days(365) : std::chrono::minutes(parse_number(value));
}

}  // namespace

Deadline end_time_of(const SlurmJobInfo& info) {
  const auto end = static_cast<time_t>(parse_number(info.field("EndTime")));
  if (end == 0) return std::nullopt;
  return Clock::now() + std::chrono::seconds(end - std::time(nullptr));
}

const ClusterConfig& TimeLimitPlanner::config() {
  if (!config_asked_at_ || (config_.name.empty() && since(*config_asked_at_) > 1min)) {
    config_ = ClusterConfig::fetch();
    config_asked_at_ = Clock::now();
  }
  return config_;
}

// Slurm's SIGKILL will kill canny too, so the job gets only half of the time that is left until then.
TimeLimitSchedule TimeLimitPlanner::after_sigterm(Clock::time_point time) {
  const Duration half = Duration(config().kill_wait) / 2;
  return {time, half, half - std::min(time_to_stall, half / 2), time};
}

std::optional<TimeLimitSchedule> TimeLimitPlanner::at_limit(const SlurmJobInfo& info,
                                                            ReactionToSigterm script) {
  const Deadline end = end_time_of(info);
  if (!end) return std::nullopt;
  if (!over_time_limit_) over_time_limit_ = over_time_limit_of(info, config());
  const TimeLimitSchedule usual = after_sigterm(*end + *over_time_limit_);
  if (script == ReactionToSigterm::waits_for_canny) return usual;
  const EarlyShares max = max_early_shares(info);
  const Duration grace = std::min(usual.grace, max.job);
  const Duration own_share = std::clamp(usual.grace, min_early_share, max.canny);
  return {{usual.limit - own_share - grace, grace, own_share - time_to_stall, usual.limit}};
}

Deadline TimeLimitPlanner::earliest_sigterm(const SlurmJobInfo& info, ReactionToSigterm script) {
  const Deadline end = end_time_of(info);
  if (!end || script == ReactionToSigterm::waits_for_canny) return end;
  const EarlyShares max = max_early_shares(info);
  return *end - max.canny - max.job;
}

}  // namespace canny
