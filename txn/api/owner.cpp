#include "txn/api/owner.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "txn/api/tuning.hpp"

namespace canny {
namespace {

// Shortens the text, and replaces each character that a token may not contain with an underscore.
std::string sanitize_token_field(std::string text, size_t max_length) {
  text.resize(std::min(text.size(), max_length));
  std::replace_if(
      text.begin(), text.end(),
      [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '_' && c != '-'; }, '_');
  return text;
}

std::string contents_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

struct ProcessStatus {
  uint64_t pid = 0;
  uint64_t start_time = 0;
  bool has_ended = false;
  bool is_dying = false;  // The process is exiting, or a SIGKILL is pending for it.
};

// `process` is a process id or "self". Returns std::nullopt if /proc does not show that process.
std::optional<ProcessStatus> read_process_status(const std::string& process) {
  const std::string line = contents_of(fmt::format("/proc/{}/stat", process));
  std::istringstream after_name(line.substr(line.rfind(')') + 1));
  std::vector<std::string> fields;
  for (std::string field; after_name >> field;) fields.push_back(field);
  // These indices count from the first field after the process's name, which may itself contain spaces.
  constexpr size_t state = 0;
  constexpr size_t flags = 6;
  constexpr size_t threads = 17;
  constexpr size_t start_time = 19;
  constexpr size_t pending_signals = 28;
  constexpr uint64_t exiting = 4;  // PF_EXITING
  if (fields.size() <= pending_signals) return std::nullopt;
  // A killed process can show as a zombie while its other threads are still in a system call. So a zombie has
  // ended only when it has no other threads.
  const bool has_ended = fields[state] == "X" || (fields[state] == "Z" && fields[threads] == "1");
  const bool is_dying = (std::stoull(fields[flags]) & exiting) != 0 ||
                        (std::stoull(fields[pending_signals]) & (1U << (SIGKILL - 1U))) != 0;
  return ProcessStatus{std::stoull(line), std::stoull(fields[start_time]), has_ended, is_dying};
}

bool parse_number(std::string_view text, uint64_t& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end();
}

Liveness liveness_of_local_process(const Owner& owner) {
  if (owner.pid == 0 || owner.pid > INT32_MAX) return Liveness::unknown;
  const auto is_missing = [&] { return ::kill(static_cast<pid_t>(owner.pid), 0) != 0 && errno == ESRCH; };
  const auto start = std::chrono::steady_clock::now();
  while (!is_missing()) {
    // /proc may hide other users' processes, or belong to another pid namespace.
    const auto self = read_process_status("self");
    const auto status = read_process_status(std::to_string(owner.pid));
    if (!status || !self || self->pid != static_cast<uint64_t>(::getpid()))
      return is_missing() ? Liveness::dead : Liveness::unknown;
    if (status->start_time != owner.start_time || status->has_ended) break;
    if (!status->is_dying) return Liveness::alive;
    // Wait for a process that was killed a moment ago, so that `kill -9 PID; canny recover` works.
    if (std::chrono::steady_clock::now() - start > tuning::dying_owner_timeout) return Liveness::alive;
    std::this_thread::sleep_for(tuning::dying_owner_poll_interval);
  }
  return Liveness::dead;
}

}  // namespace

Owner Owner::this_process(std::string run_id) {
  utsname system{};
  ::uname(&system);
  struct stat pid_namespace {};
  ::stat("/proc/self/ns/pid", &pid_namespace);
  return {.host = sanitize_token_field(static_cast<const char*>(system.nodename), 64),
          .boot_id = sanitize_token_field(contents_of("/proc/sys/kernel/random/boot_id"), 36),
          .pid_namespace = pid_namespace.st_ino,
          .pid = static_cast<uint64_t>(::getpid()),
          .start_time = read_process_status("self").value_or(ProcessStatus{}).start_time,
          .run_id = sanitize_token_field(std::move(run_id), 80)};
}

std::string Owner::token() const {
  return fmt::format("{},{},{},{},{},{}", host, boot_id, pid_namespace, pid, start_time, run_id);
}

std::optional<Owner> Owner::parse(std::string_view token) {
  std::vector<std::string> fields;
  std::istringstream text(std::string(token) + ",");
  for (std::string field; std::getline(text, field, ',');) fields.push_back(sanitize_token_field(field, 80));
  Owner owner;
  if (fields.size() != 6 || !parse_number(fields[2], owner.pid_namespace) ||
      !parse_number(fields[3], owner.pid) || !parse_number(fields[4], owner.start_time)) {
    return std::nullopt;
  }
  owner.host = fields[0];
  owner.boot_id = fields[1];
  owner.run_id = fields[5];
  return owner;
}

// The host name is not compared, because two clusters that share storage may both have a node001.
bool is_local_process(const Owner& owner) {
  const Owner self = Owner::this_process();
  return !owner.boot_id.empty() && owner.boot_id == self.boot_id && owner.pid_namespace == self.pid_namespace;
}

Liveness liveness_of(const Owner& owner, const LivenessCheck& liveness_check) {
  if (is_local_process(owner)) {
    const Liveness liveness = liveness_of_local_process(owner);
    if (liveness != Liveness::unknown) return liveness;
  }
  if (liveness_check && !owner.run_id.empty()) return liveness_check(owner);
  return Liveness::unknown;
}

}  // namespace canny
