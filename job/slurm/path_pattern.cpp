#include "job/slurm/path_pattern.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <vector>

#include "job/process/account.hpp"
#include "job/process/environment.hpp"
#include "job/process/variables.hpp"
#include "job/protocol/variables.hpp"
#include "job/slurm/job_identity.hpp"
#include "job/text/parse.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

// Slurm sets these for the job, and gives each the same value on all of the job's nodes.
constexpr std::array<std::string_view, 11> job_variables{
    "SLURM_JOB_ID",      "SLURM_JOBID",         "SLURM_JOB_NAME",     "SLURM_JOB_USER",
    "SLURM_JOB_ACCOUNT", "SLURM_JOB_PARTITION", "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID",
    "SLURM_SUBMIT_DIR",  "SLURM_CLUSTER_NAME",  "SLURM_STEP_ID"};

struct Token {
  enum class Kind { text, variable, pattern };
  Kind kind = Kind::text;
  std::string value;  // This is the text, the variable's name, or a pattern such as "4a".
};

// Takes what follows a percent sign from the front of `rest`.
Token take_pattern(std::string_view& rest) {
  if (rest.starts_with('%')) {
    rest.remove_prefix(1);
    return {.value = "%"};
  }
  const size_t digits = rest.find_first_not_of("0123456789");
  if (digits == std::string_view::npos) return {.value = "%"};
  const std::string pattern(rest.substr(0, digits + 1));
  if (digits == 0 && std::string_view("JNnst").find(pattern.back()) != std::string_view::npos) {
    throw Error(ErrorKind::usage, fmt::format("%{} cannot be part of a path of canny's", pattern),
                "the patterns are %j, %A, %a, %x and %u; write %% for a percent sign");
  }
  if (std::string_view("jAaxu").find(pattern.back()) == std::string_view::npos) return {.value = "%"};
  rest.remove_prefix(pattern.size());
  return {Token::Kind::pattern, pattern};
}

std::vector<Token> tokenize(std::string_view rest) {
  std::vector<Token> tokens;
  if (rest.starts_with('~')) {
    const std::string user(rest.substr(0, rest.find('/')));
    tokens.push_back({.value = expand_tilde(user)});
    if (tokens.back().value == user) {
      throw Error(ErrorKind::usage, fmt::format("'{}' is no user's home directory", escape(user)),
                  "write ~/NAME for a directory in your home, or ./~NAME for a name that starts with ~");
    }
    rest.remove_prefix(user.size());
  }
  for (const TextAndVariable& piece : split_at_variables(rest)) {
    for (std::string_view text = piece.text; !text.empty();) {
      const char letter = text.front();
      text.remove_prefix(1);
      tokens.push_back(letter == '%' ? take_pattern(text) : Token{.value = {letter}});
    }
    if (!piece.variable.empty()) tokens.push_back({Token::Kind::variable, piece.variable});
  }
  return tokens;
}

std::string require_set(const std::string& name, const std::optional<std::string>& value,
                        const std::string& pattern) {
  if (value) return *value;
  throw Error(ErrorKind::usage, fmt::format("${} in '{}' is not set", name, escape(pattern)),
              "export the variable before you submit the job, or write $$ for a dollar sign");
}

JobIdentity certain_identity() {
  const JobIdentity identity = own_job_identity();
  if (identity.is_certain || identity.array == 0 || identity.array == identity.job) return identity;
  // A controller is busiest just when a large array starts.
  for (unsigned seconds = 1; seconds <= 8; seconds *= 2) {
    ::sleep(seconds);
    const SlurmJobInfo info = SlurmJobInfo::fetch(identity.safe_name());
    if (const std::optional<JobIdentity> answer = JobIdentity::from(identity.job, info)) return *answer;
  }
  throw Error(ErrorKind::io, "Slurm's controller does not say whether this job belongs to an array",
              "check that `scontrol show job` works on the compute nodes");
}

// Some of Slurm's variables may have come from the job that submitted this one. See job_identity.hpp.
std::optional<std::string> job_variable(const std::string& name) {
  if (name == "SLURM_ARRAY_JOB_ID" || name == "SLURM_ARRAY_TASK_ID") {
    const JobIdentity identity = certain_identity();
    if (identity.array == 0) return std::nullopt;
    return std::to_string(name == "SLURM_ARRAY_JOB_ID" ? identity.array : identity.array_task);
  }
  if (name == "SLURM_STEP_ID" && environment_number(protocol::own_step_variable) == protocol::batch_step)
    return std::nullopt;
  return path_variable(name);
}

// The values are those that Slurm puts in the name of a log, also for a job that is not in an array.
std::string value_of_pattern(const std::string& pattern) {
  const std::string job = environment_value("SLURM_JOB_ID").value_or("");
  std::string number = job;
  switch (pattern.back()) {
    case 'x': return environment_value("SLURM_JOB_NAME").value_or("");
    case 'u': return path_variable("USER").value_or("");
    case 'A': number = job_variable("SLURM_ARRAY_JOB_ID").value_or(job); break;
    case 'a': number = job_variable("SLURM_ARRAY_TASK_ID").value_or("4294967294"); break;
    default: break;
  }
  constexpr uint64_t max_width = 10;
  return fmt::format("{:0>{}}", number,
                     std::min(parse_number(pattern.substr(0, pattern.size() - 1)), max_width));
}

std::string double_signs(std::string_view text) {
  std::string doubled;
  for (const char letter : text) doubled.append(letter == '$' || letter == '%' ? 2 : 1, letter);
  return doubled;
}

}  // namespace

std::string expand_in_job(const std::string& pattern) {
  std::string path;
  for (const auto& [kind, value] : tokenize(pattern)) {
    switch (kind) {
      case Token::Kind::text: path += value; break;
      case Token::Kind::variable: path += require_set(value, job_variable(value), pattern); break;
      case Token::Kind::pattern: path += value_of_pattern(value); break;
    }
  }
  return path;
}

SubmittedPath expand_at_submission(
    const std::string& pattern,
    const std::function<std::optional<std::string>(const std::string&)>& variable) {
  SubmittedPath result;
  for (const auto& [kind, value] : tokenize(pattern)) {
    if (kind == Token::Kind::pattern ||
        (kind == Token::Kind::variable && std::ranges::count(job_variables, value) > 0)) {
      result.pattern += kind == Token::Kind::pattern ? '%' + value : "${" + value + '}';
      result.is_known = false;
      continue;
    }
    const std::string text = kind == Token::Kind::text ? value : require_set(value, variable(value), pattern);
    result.pattern += result.pattern.empty() ? literal_pattern(text) : double_signs(text);
    if (result.is_known) result.known_start += text;
  }
  return result;
}

std::string literal_pattern(std::string_view path) {
  return (path.starts_with('~') ? "./" : "") + double_signs(path);
}

std::string with_literal_directories(const std::string& pattern) {
  if (pattern.starts_with('~') || pattern.find_first_of("$%") == std::string::npos) return pattern;
  for (size_t end = pattern.size(); end != std::string::npos && end > 0; end = pattern.rfind('/', end - 1)) {
    const std::string start = pattern.substr(0, end);
    if (::access((start + "/.").c_str(), F_OK) == 0) return literal_pattern(start) + pattern.substr(end);
  }
  return pattern;
}

}  // namespace canny
