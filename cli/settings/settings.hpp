// What flags, CANNY_* variables and canny.toml decide. table.cpp gives each field its name and help.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/transaction.hpp"

namespace canny {

// What to do with a transaction's output.
enum class Disposition { commit, hold, rollback };

enum class CaptureMode { view, side, shared, per_node };

constexpr bool spans_nodes(CaptureMode mode) { return mode >= CaptureMode::shared; }

// The site's `[limits]`, which no user can override.
struct Limits {
  bool enabled = true;
  std::vector<Path> allowed_targets;  // with all that lies below them; none means anywhere
  std::optional<unsigned> workers;
  std::optional<uint64_t> scratch_limit;
};

struct Settings {
  std::optional<Path> scratch;  // see scratch_directory()
  std::optional<uint64_t> scratch_limit;
  std::optional<Path> rescue;
  unsigned workers = 0;  // 0 is `auto`
  OnConflict on_conflict = OnConflict::fail;
  std::optional<std::chrono::seconds> give_up_after;  // the default depends on whether calls fail or hang
  bool quiet = false;

  Disposition on_failure = Disposition::rollback;
  Disposition on_interrupt = Disposition::hold;
  unsigned retries = 0;
  std::optional<CaptureMode> capture;  // the default depends on the number of nodes
  std::chrono::seconds node_timeout{300};
  std::vector<std::string> checkpoint_on;
  std::vector<std::string> direct;
  std::vector<std::string> temp;

  Limits limits;
};

// The setting, or else $SLURM_TMPDIR, $TMPDIR or /tmp.
Path scratch_directory(const Settings& settings);

}  // namespace canny
