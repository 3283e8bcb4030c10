// Declares the checks of `canny doctor`. Each probe really performs the operation that it checks, and leaves
// nothing behind.
#pragma once

#include <string>
#include <vector>

#include "txn/api/target_options.hpp"

namespace canny {

enum class ProbeStatus {
  ok,
  gap,   // canny works, but at some cost.
  fail,  // `canny run` would be refused.
};

// Holds the result of one probe. The texts are already escaped, and ready to print.
struct ProbeResult {
  std::string check;  // This is a name such as "scratch-punching". Users' scripts rely on it.
  ProbeStatus status = ProbeStatus::ok;
  std::string found;
  std::string cost;
  std::string remedy;
};

using ProbeResults = std::vector<ProbeResult>;

// Checks FUSE, namespaces and local capture. The user must be able to write to `scratch`.
ProbeResults probe_node(const Path& scratch);

ProbeResult probe_plugin();

ProbeResults probe_scratch(const Path& scratch);

// If the target does not exist, this checks its nearest ancestor that does.
ProbeResults probe_target(const TargetOptions& target);
// Begins and rolls back an empty transaction in S3. If `scratch` is empty, it only reports the settings.
ProbeResults probe_object_store(const TargetOptions& target, const Path& scratch);

}  // namespace canny
