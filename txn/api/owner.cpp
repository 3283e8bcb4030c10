#include "txn/api/owner.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>
#include <vector>

namespace canny {
namespace {

std::string fit_for_token(std::string text, size_t length) {
  text.resize(std::min(text.size(), length));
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
  bool is_dying = false;
};

std::optional<ProcessStatus> status_of(const std::string& process) {
  const std::string line = contents_of(fmt::format("/proc/{}/stat", process));
  std::istringstream after_name(line.substr(line.rfind(')') + 1));
  std::vector<std::string> fields;
  for (std::string field; after_name >> field;) fields.push_back(field);
  constexpr size_t state = 0;
  constexpr size_t flags = 6;
  constexpr size_t threads = 17;
  constexpr size_t start_time = 19;
  constexpr size_t pending_signals = 28;
  constexpr uint64_t exiting = 4;  // PF_EXITING
  if (fields.size() <= pending_signals) return std::nullopt;
  // A killed process shows as a zombie while its other threads may still be in a system call.
  return ProcessStatus{std::stoull(line), std::stoull(fields[start_time]),
                       fields[state] == "X" || (fields[state] == "Z" && fields[threads] == "1"),
                       (std::stoull(fields[flags]) & exiting) != 0 ||
                           (std::stoull(fields[pending_signals]) & (1U << (SIGKILL - 1U))) != 0};
}

bool read_number(std::string_view text, uint64_t& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end();
}

Liveness liveness_on_this_kernel(const Owner& owner) {
  // A process that was killed a moment ago is waited for, so that `kill -9; canny recover` works.
  constexpr auto longest_wait = std::chrono::seconds(10);
  if (owner.pid == 0 || owner.pid > INT32_MAX) return Liveness::unknown;
  const auto is_gone = [&] { return ::kill(static_cast<pid_t>(owner.pid), 0) != 0 && errno == ESRCH; };
  const auto start = std::chrono::steady_clock::now();
  while (!is_gone()) {
    // /proc may hide other users' processes, or belong to another pid namespace.
    const auto self = status_of("self");
    const auto status = status_of(std::to_string(owner.pid));
    if (!status || !self || self->pid != static_cast<uint64_t>(::getpid()))
      return is_gone() ? Liveness::dead : Liveness::unknown;
    if (status->start_time != owner.start_time || status->has_ended) break;
    if (!status->is_dying || std::chrono::steady_clock::now() - start > longest_wait) return Liveness::alive;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return Liveness::dead;
}

}  // namespace

Owner Owner::this_process(std::string run) {
  utsname system{};
  ::uname(&system);
  struct stat pid_namespace {};
  ::stat("/proc/self/ns/pid", &pid_namespace);
  return {.host = fit_for_token(static_cast<const char*>(system.nodename), 64),
          .boot_id = fit_for_token(contents_of("/proc/sys/kernel/random/boot_id"), 36),
          .pid_namespace = pid_namespace.st_ino,
          .pid = static_cast<uint64_t>(::getpid()),
          .start_time = status_of("self").value_or(ProcessStatus{}).start_time,
          .run = fit_for_token(std::move(run), 80)};
}

std::string Owner::token() const {
  return fmt::format("{},{},{},{},{},{}", host, boot_id, pid_namespace, pid, start_time, run);
}

std::optional<Owner> Owner::parse(std::string_view token) {
  std::vector<std::string> fields;
  std::istringstream text(std::string(token) + ",");
  for (std::string field; std::getline(text, field, ',');) fields.push_back(fit_for_token(field, 80));
  Owner owner;
  if (fields.size() != 6 || !read_number(fields[2], owner.pid_namespace) ||
      !read_number(fields[3], owner.pid) || !read_number(fields[4], owner.start_time)) {
    return std::nullopt;
  }
  owner.host = fields[0];
  owner.boot_id = fields[1];
  owner.run = fields[5];
  return owner;
}

// The host's name proves nothing: two clusters that share storage may both have a node001.
bool is_visible_from_here(const Owner& owner) {
  const Owner here = Owner::this_process();
  return !owner.boot_id.empty() && owner.boot_id == here.boot_id && owner.pid_namespace == here.pid_namespace;
}

Liveness liveness_of(const Owner& owner, const LivenessCheck& liveness_check) {
  const Liveness seen = is_visible_from_here(owner) ? liveness_on_this_kernel(owner) : Liveness::unknown;
  return seen == Liveness::unknown && liveness_check && !owner.run.empty() ? liveness_check(owner) : seen;
}

}  // namespace canny
