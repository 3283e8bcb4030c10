// What `canny doctor` tries out. Each probe does the real thing, and leaves nothing behind.
#pragma once

#include <string>
#include <vector>

#include "cli/settings/settings.hpp"
#include "txn/api/target_options.hpp"

namespace canny {

enum class Health {
  ok,
  gap,   // canny works, at a cost
  fail,  // `canny run` would be refused
};

// The texts are ready to print.
struct Finding {
  std::string check;  // such as "scratch-punching"; scripts rely on it
  Health health = Health::ok;
  std::string found;
  std::string cost;
  std::string remedy;
};

using Findings = std::vector<Finding>;

// FUSE and namespaces, tried in a directory that the caller may write to.
Findings probe_node(const Path& scratch);

Finding probe_plugin();

Findings probe_scratch(const Path& scratch);

// A target that does not exist is judged by its nearest parent that does.
Findings probe_target(const TargetOptions& target);

}  // namespace canny
