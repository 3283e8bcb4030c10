#include "job/slurm/scontrol.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "job/process/subprocess.hpp"
#include "job/text/parse.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

// The user chooses the values of these fields. They may contain spaces, and run to the end of the line.
bool is_free_text(std::string_view key) {
  constexpr auto keys = std::to_array<std::string_view>({"AdminComment", "Command", "Comment", "Container",
                                                         "Extra", "JobName", "StdErr", "StdIn", "StdOut",
                                                         "SubmitLine", "SystemComment", "WorkDir"});
  return std::ranges::find(keys, key) != keys.end();
}

// scontrol indents each line of a record but the first. Any other newline is part of a value, as in a
// SubmitLine with --wrap.
size_t end_of_free_text(std::string_view text, size_t start) {
  return std::min(text.find("\n ", start), text.find_last_not_of('\n') + 1);
}

std::string_view record_of(std::string_view text, const std::string& job) {
  if (const size_t start = text.find("\n\nJobId=" + job + ' '); start != std::string_view::npos)
    text.remove_prefix(start + 2);
  return text.substr(0, text.find("\n\nJobId="));
}

std::string field_of_answer(std::vector<std::string> query, const std::string& key) {
  try {
    return SlurmJobInfo(scontrol(std::move(query))).field(key);
  } catch (const Error& error) {
    log::debug("{}", error.what());
    return "";
  }
}

}  // namespace

std::string scontrol(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "scontrol");
  ProgramResult result = run_program(std::move(arguments), {{"SLURM_TIME_FORMAT", "%s"}});
  if (result.status != 0)
    throw Error(ErrorKind::io, fmt::format("scontrol failed: {}", escape(result.errors)));
  return std::move(result.output);
}

SlurmJobInfo::SlurmJobInfo(std::string_view text, const std::string& job) : kind_(Kind::known) {
  text = record_of(text, job);
  while (true) {
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos) return;
    const size_t start = text.find_last_of(" \n", equals) + 1;
    const std::string_view key = text.substr(start, equals - start);
    const size_t end = is_free_text(key) ? end_of_free_text(text, equals)
                                         : std::min(text.find_first_of(" \n", equals), text.size());
    fields_.emplace(key, text.substr(equals + 1, end - equals - 1));
    text.remove_prefix(end);
  }
}

SlurmJobInfo SlurmJobInfo::fetch(const std::string& job) {
  try {
    return SlurmJobInfo(scontrol({"show", "job", job}), job);
  } catch (const Error& error) {
    log::debug("{}", error.what());
    SlurmJobInfo info;
    if (std::string_view(error.what()).ends_with("Invalid job id specified")) info.kind_ = Kind::forgotten;
    return info;
  }
}

std::string SlurmJobInfo::field(const std::string& key) const {
  const auto found = fields_.find(key);
  return found == fields_.end() || found->second == "(null)" ? "" : found->second;
}

ClusterConfig ClusterConfig::fetch() {
  ClusterConfig config;
  try {
    for (const std::string& line : split(scontrol({"show", "config"}), '\n')) {
      const std::vector<std::string> fields = split(line, ' ');  // A line reads "KillWait = 30 sec".
      if (fields.size() < 3) continue;
      if (fields[0] == "ClusterName") config.name = fields[2];
      if (fields[0] == "KillWait") config.kill_wait = std::chrono::seconds(parse_number(fields[2]));
      if (fields[0] == "PreemptMode") config.preempt_mode = fields[2];
      if (fields[0] == "PreemptType") config.preempt_type = fields[2];
      if (fields[0] == "SrunProlog" && fields[2] != "(null)") config.srun_prolog = fields[2];
      if (fields[0] != "OverTimeLimit") continue;
      config.over_time_limit = std::chrono::minutes(parse_number(fields[2]));
      if (fields[2] == "UNLIMITED") config.over_time_limit = std::chrono::days(365);
    }
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  return config;
}

// The releases differ in the status and the stream of these two answers.
bool is_step_gone(const std::string& job, const std::string& step) {
  const ProgramResult result = run_program({"scontrol", "show", "step", job + '.' + step});
  const std::string answer = result.output + result.errors;
  return !answer.starts_with("StepId=") && (answer.find(step + " not found") != std::string::npos ||
                                            answer.find("Invalid job id") != std::string::npos);
}

std::string partition_field(const std::string& partition, const std::string& key) {
  return partition.empty() ? "" : field_of_answer({"show", "partition", partition}, key);
}

// Unlike sacctmgr, this needs no connection from the compute node to the accounting database.
std::string qos_field(const std::string& qos, const std::string& key) {
  return qos.empty() ? "" : field_of_answer({"show", "assoc_mgr", "flags=qos", "qos=" + qos}, key);
}

unsigned slurm_release() {
  const std::vector<std::string> words = split(run_program({"scontrol", "--version"}).output, ' ');
  const std::vector<std::string> numbers = split(words.empty() ? "" : words.back(), '.');
  return numbers.size() < 2
             ? 0
             : static_cast<unsigned>(parse_number(numbers[0]) * 100 + parse_number(numbers[1]));
}

}  // namespace canny
