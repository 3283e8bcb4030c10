#include "cli/commands/submitted_inputs.hpp"

#include <unistd.h>

#include <boost/algorithm/string/join.hpp>
#include <optional>

#include "job/policy/stage_in_value.hpp"
#include "job/slurm/path_pattern.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

// Returns nothing if the path depends on the job. A prolog may set a variable that is not set here.
std::optional<std::string> expanded(const std::string& pattern, const SubmitOptions& slurm) {
  bool is_known = true;
  const SubmittedPath path =
      expand_at_submission(with_literal_directories(pattern), [&](const std::string& name) {
        const std::optional<std::string> value = slurm.variable(name);
        is_known = is_known && value;
        return value.value_or("");
      });
  return is_known && path.is_known ? std::optional(path.known_start) : std::nullopt;
}

std::optional<std::string> expanded_stage_in(const std::string& value, const SubmitOptions& slurm) {
  std::vector<std::string> paths;
  for (const std::string& pattern : split_at_plain_colons(value)) {
    const std::optional<std::string> path = expanded(pattern, slurm);
    if (!path) return std::nullopt;
    paths.push_back(*path);
  }
  return boost::join(paths, ":");
}

bool is_present(const Path& path) { return ::access(path.c_str(), F_OK) == 0; }

// The nodes share the target with this host, but each may have other files of its own.
bool may_exist_only_on_nodes(const std::string& path, const Path& target) {
  if (is_present(path) || (is_within(resolve(path), target) && is_present(target))) return false;
  log::warning("{} does not exist on this host; the job starts only if it does on its nodes", escape(path));
  return true;
}

}  // namespace

void expand_submitted_inputs(RunOptions& options, const Invocation& invocation, const SubmitOptions& slurm,
                             const Path& target) {
  for (const std::string& pattern : invocation.values("input")) {
    const std::optional<std::string> path = expanded(pattern, slurm);
    if (path && !may_exist_only_on_nodes(*path, target)) options.policy.input.push_back(*path);
  }
  for (const std::string& pattern : invocation.values("stage-in")) {
    const std::optional<std::string> text = expanded_stage_in(pattern, slurm);
    if (!text) continue;
    const StageInValue value = StageInValue::parse(*text);
    if (may_exist_only_on_nodes(value.source, target)) continue;
    if (value.place && !is_within(resolve(*value.place), target) &&
        may_exist_only_on_nodes(*value.place, target))
      continue;
    options.policy.stage_in.push_back(*text);
  }
}

}  // namespace canny
