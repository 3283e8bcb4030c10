#include "cli/commands/submitted_inputs.hpp"

#include <unistd.h>

#include <algorithm>
#include <boost/algorithm/string/join.hpp>
#include <optional>

#include "job/policy/stage_in_value.hpp"
#include "job/slurm/path_pattern.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

std::optional<std::string> expanded_stage_in(const std::string& value, const SubmitOptions& slurm) {
  std::vector<std::string> paths;
  for (const std::string& pattern : split_at_plain_colons(value)) {
    const std::optional<std::string> path = expand_if_known(pattern, slurm);
    if (!path) return std::nullopt;
    paths.push_back(*path);
  }
  return boost::join(paths, ":");
}

bool is_present(const Path& path) { return ::access(path.c_str(), F_OK) == 0; }

// The nodes share the target with this host, but each may have other files of its own.
bool may_exist_only_on_nodes(const std::string& path, const std::vector<Path>& targets) {
  const auto holds_path = [&](const Path& target) {
    return is_within(resolve(path), target) && is_present(target);
  };
  if (is_present(path) || std::ranges::any_of(targets, holds_path)) return false;
  log::warning("{} does not exist on this host; the job starts only if it does on its nodes", escape(path));
  return true;
}

}  // namespace

std::optional<std::string> expand_if_known(const std::string& pattern, const SubmitOptions& slurm) {
  bool is_known = true;
  const SubmittedPath path =
      expand_at_submission(with_literal_directories(pattern), [&](const std::string& name) {
        const std::optional<std::string> value = slurm.variable(name);
        is_known = is_known && value;
        return value.value_or("");
      });
  return is_known && path.is_known ? std::optional(path.known_start) : std::nullopt;
}

void expand_submitted_inputs(RunOptions& options, const Invocation& invocation, const SubmitOptions& slurm,
                             const std::vector<Path>& targets) {
  for (const std::string& pattern : invocation.values("input")) {
    const std::optional<std::string> path = expand_if_known(pattern, slurm);
    if (path && !may_exist_only_on_nodes(*path, targets)) options.policy.input.push_back(*path);
  }
  for (const std::string& pattern : invocation.values("stage-in")) {
    const std::optional<std::string> text = expanded_stage_in(pattern, slurm);
    if (!text) continue;
    const StageInValue value = StageInValue::parse(*text);
    if (may_exist_only_on_nodes(value.source, targets)) continue;
    if (value.place && !is_within_any(resolve(*value.place), targets) &&
        may_exist_only_on_nodes(*value.place, targets))
      continue;
    options.policy.stage_in.push_back(*text);
  }
}

}  // namespace canny
