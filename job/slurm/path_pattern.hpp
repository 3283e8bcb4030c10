// Expands a path that was given to sbatch or srun. An #SBATCH line passes through no shell, so canny itself
// replaces a leading `~`, variables, and the patterns that Slurm has for the names of logs. `$$` and `%%`
// stand for those characters. Each function throws a usage Error for an unset variable or an unsupported
// pattern.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace canny {

// Returns the path. Call this in the job.
std::string expand_in_job(const std::string& pattern);

struct SubmittedPath {
  std::string pattern;      // Only what depends on the job is left in this, for expand_in_job().
  std::string known_start;  // The path starts with this text.
  bool is_known = true;     // `known_start` is the whole path.
};

// Replaces `~`, and the variables that do not come from Slurm.
SubmittedPath expand_at_submission(
    const std::string& pattern,
    const std::function<std::optional<std::string>(const std::string&)>& variable);

// Returns a pattern that expands to exactly this path.
std::string literal_pattern(std::string_view path);

// Makes the longest start of the pattern that names an existing directory literal. A `%` or `$` there has
// come from something like "$PWD/out".
std::string with_literal_directories(const std::string& pattern);

}  // namespace canny
