#include "job/policy/object_store.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "txn/base/object_url.hpp"

namespace canny {
namespace {

Error refusal(std::string_view prefix, std::string_view option, std::string_view reason,
              const std::string& hint) {
  return {ErrorKind::usage, fmt::format("{}{} cannot go with a target in S3, {}", prefix, option, reason),
          hint};
}

}  // namespace

bool has_object_store_target(const RunOptions& options) {
  return std::ranges::any_of(options.targets, is_object_url);
}

Error keep_old_error(std::string_view prefix) {
  return refusal(prefix, "keep-old", "where canny keeps no old versions",
                 "leave it out; a bucket with versioning keeps the replaced objects");
}

void check_object_store_options(const RunOptions& options, unsigned nodes, std::string_view prefix) {
  if (options.targets.size() > 1) {
    throw Error(ErrorKind::usage, "a transaction with a target in S3 can have no other target",
                "write all output below $CANNY_OUT, or upload afterwards with canny cp");
  }
  const std::string use_directory = "use a directory as the target, and upload that with canny cp";
  if (nodes > 1) {
    throw Error(ErrorKind::usage, fmt::format("a job on {} nodes cannot have a target in S3", nodes),
                "ask for one node with -N 1; or " + use_directory);
  }
  const ExplicitRequests& requested = options.requested;
  if (requested.capture && spans_nodes(options.policy.capture.value_or(CaptureMode::view))) {
    throw refusal(
        prefix, options.policy.capture == CaptureMode::shared ? "capture=shared" : "capture=per-node",
        "which only one node can write to", fmt::format("leave it out, or use {}capture=local", prefix));
  }
  if (requested.checkpoint_on)
    throw refusal(prefix, "checkpoint-on", "where a job commits only at its end", use_directory);
  if (requested.direct) {
    throw refusal(prefix, "direct", "where no file can grow in place",
                  "write such files outside $CANNY_OUT, or watch them with canny cat");
  }
  if (requested.continuation)
    throw refusal(prefix, "continue", "where a job cannot read its earlier output", use_directory);
  if (requested.keep_old) throw keep_old_error(prefix);
}

RunOptions with_object_store_defaults(RunOptions options) {
  JobPolicy& policy = options.policy;
  if (!options.requested.checkpoint_on) policy.checkpoint_on.clear();
  if (!options.requested.direct) policy.direct.clear();
  // There is no path that a view could cover.
  const CaptureMode capture = policy.capture.value_or(CaptureMode::view);
  if (capture == CaptureMode::view || (spans_nodes(capture) && !options.requested.capture))
    policy.capture = CaptureMode::side;
  return options;
}

}  // namespace canny
