#include "job/process/descendants.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "job/process/proc_ids.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {
namespace {

using Processes = std::array<pid_t, 8192>;

bool is_among(pid_t pid, std::span<const pid_t> pids) { return std::ranges::find(pids, pid) != pids.end(); }

}  // namespace

std::span<pid_t> list_children(pid_t parent, std::span<pid_t> buffer) noexcept {
  std::array<char, 64> path{};
  fmt::format_to_n(path.data(), path.size() - 1, "/proc/{0}/task/{0}/children", pid_in_proc(parent));
  const Descriptor file(::open(path.data(), O_RDONLY | O_CLOEXEC));

  size_t count = 0;
  pid_t pid = 0;
  std::array<char, 4096> text{};
  for (ssize_t size = 0; (size = ::read(file.get(), text.data(), text.size())) > 0;) {
    for (const char letter : std::span(text).first(static_cast<size_t>(size))) {
      if (letter != ' ') {
        pid = pid * 10 + (letter - '0');
        continue;
      }
      pid = pid_from_proc(pid);
      if (pid > 0 && count < buffer.size()) buffer[count++] = pid;
      pid = 0;
    }
  }
  return buffer.first(count);
}

size_t signal_descendants(pid_t root, int number, std::span<const pid_t> excluded) noexcept {
  Processes queue{};
  size_t end = list_children(root, queue).size();
  size_t count = 0;
  for (size_t next = 0; next < end; ++next) {
    const pid_t pid = queue[next];
    if (is_among(pid, excluded)) continue;
    end += list_children(pid, std::span(queue).subspan(end)).size();
    ::kill(pid, number);
    ++count;
  }
  return count;
}

void kill_descendants(std::span<const pid_t> excluded) noexcept {
  constexpr int pause_ms = 5;
  for (int pass = 0; pass < 2000 && signal_descendants(::getpid(), SIGKILL, excluded) > 0; ++pass) {
    ::poll(nullptr, 0, pause_ms);
    Processes children{};
    for (const pid_t child : list_children(::getpid(), children)) {
      if (!is_among(child, excluded)) ::waitpid(child, nullptr, WNOHANG);
    }
  }
}

}  // namespace canny
