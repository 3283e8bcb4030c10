// Defines the settings, which come from flags, CANNY_* variables and canny.toml. table.cpp gives each field
// its name and its help text.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "job/api/options.hpp"
#include "txn/base/basics.hpp"
#include "txn/transaction.hpp"

namespace canny {

// Holds the `[limits]` section of the site's file, which no user can override.
struct SiteLimits {
  bool enabled = true;
  // A target must be in or below one of these. An empty list allows any target.
  std::vector<Path> allowed_targets;
  std::optional<unsigned> workers;
  std::optional<uint64_t> scratch_limit;
};

struct Settings {
  std::optional<Path> scratch;  // See scratch_directory().
  std::optional<uint64_t> scratch_limit;
  std::optional<Path> rescue;
  unsigned workers = 0;  // 0 means `auto`.
  OnConflict on_conflict = OnConflict::fail;
  std::chrono::seconds keep_old{};
  std::chrono::seconds keep_evidence = std::chrono::days(14);
  bool checksums = false;
  // If this is empty, the timeout depends on whether calls fail or hang.
  std::optional<std::chrono::seconds> give_up_after;
  bool quiet = false;
  bool syslog = false;

  JobPolicy job;
  bool continues = false;  // This is the setting `continue`.
  std::chrono::seconds wait_for_parent = std::chrono::minutes(5);

  SiteLimits limits;
};

// Returns the scratch setting. If it is not set, returns $SLURM_TMPDIR, $TMPDIR or /tmp, in that order.
Path scratch_directory(const Settings& settings);

}  // namespace canny
