// Defines the options with which a caller asks the job library to run a job. See job/supervisor/run_job.hpp.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace canny {

// Says what to do with a transaction's output. A later value publishes less, so std::max() of two values
// gives the more cautious one.
enum class Disposition { commit, hold, rollback };

// Says how canny catches the job's writes. doc/run.md, doc/local.md and doc/nodes.md describe the modes.
enum class CaptureMode {
  view,      // A FUSE view covers the target's own path.
  side,      // The view is at another path, which the job finds in $CANNY_OUT.
  local,     // A real directory in scratch is bound over the target.
  shared,    // All nodes write to the shared directory, which is hidden on the target and bound over it.
  per_node,  // Each node has a view and scratch of its own.
};

constexpr bool spans_nodes(CaptureMode mode) { return mode >= CaptureMode::shared; }
// Returns true if the job writes to a real directory, and not to a view.
constexpr bool binds_directory(CaptureMode mode) {
  return mode == CaptureMode::local || mode == CaptureMode::shared;
}

// Holds the settings that apply only to a job. Each field is the setting of the same name.
struct JobPolicy {
  Disposition on_failure = Disposition::rollback;
  bool is_on_failure_set = false;  // Some source has set on_failure, so it is not the default.
  Disposition on_interrupt = Disposition::hold;
  unsigned retries = 0;
  std::optional<CaptureMode> capture;  // If this is empty, the number of nodes decides.
  std::chrono::seconds node_timeout{300};
  std::vector<std::string> checkpoint_on;
  std::vector<std::string> direct;
  std::vector<std::string> temp;
  std::vector<std::string> input;
  std::vector<std::string> stage_in;
};

// Says which features the user asked for with a flag, and not through a variable or canny.toml. This matters
// when canny joins a running job, and for --direct, --temp and --checkpoint-on in a job on several nodes or
// with local capture, and for a target in S3. There canny refuses a flag that cannot work, but ignores such a
// default.
struct ExplicitRequests {
  bool json_receipt = false;
  bool retries = false;
  bool capture = false;
  bool checkpoint_on = false;
  bool direct = false;
  bool temp = false;
  bool input = false;
  bool stage_in = false;
  bool continuation = false;
  bool keep_old = false;
  bool checksums = false;
};

struct RunOptions {
  std::vector<std::string> command;  // This is the job's program, followed by its arguments.
  std::vector<std::string> targets;  // If this is empty, the working directory is the target.
  bool hold = false;                 // The output is to be held, so no checkpoint may publish it.
  std::optional<std::chrono::seconds> give_up_after;  // The watchdog waits this long for a target that hangs.
  JobPolicy policy;
  ExplicitRequests requested;
};

}  // namespace canny
