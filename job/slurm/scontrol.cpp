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
  constexpr std::array<std::string_view, 7> keys{"JobName", "Command", "WorkDir", "Comment",
                                                 "StdErr",  "StdIn",   "StdOut"};
  return std::ranges::find(keys, key) != keys.end();
}

}  // namespace

std::string scontrol(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "scontrol");
  ProgramResult result = run_program(std::move(arguments), {{"SLURM_TIME_FORMAT", "%s"}});
  if (result.status != 0)
    throw Error(ErrorKind::io, fmt::format("scontrol failed: {}", escape(result.errors)));
  return std::move(result.output);
}

SlurmJobInfo::SlurmJobInfo(std::string_view text) : kind_(Kind::known) {
  while (true) {
    const size_t start = text.find_first_not_of(" \n");
    const size_t equals = text.find('=', start);
    if (equals == std::string_view::npos) return;
    const std::string_view key = text.substr(start, equals - start);
    const size_t end = std::min(text.find_first_of(is_free_text(key) ? "\n" : " \n", equals), text.size());
    fields_.emplace(key, text.substr(equals + 1, end - equals - 1));
    text.remove_prefix(end);
  }
}

SlurmJobInfo SlurmJobInfo::fetch(const std::string& job) {
  try {
    return SlurmJobInfo(scontrol({"show", "job", job}));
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
      if (fields[0] != "OverTimeLimit") continue;
      config.over_time_limit = std::chrono::minutes(parse_number(fields[2]));
      if (fields[2] == "UNLIMITED") config.over_time_limit = std::chrono::days(365);
    }
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  return config;
}

}  // namespace canny
