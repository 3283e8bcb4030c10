#include "job/process/proc_ids.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <string_view>

#include "job/process/proc_files.hpp"
#include "job/text/parse.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/system_calls.hpp"

namespace canny {
namespace {

// The ids of one process, from the namespace of /proc down to the process's own.
struct NestedPids {
  std::array<pid_t, 33> ids{};
  size_t count = 0;
};

NestedPids read_nested_pids(const char* path) noexcept {
  constexpr std::string_view label = "\nNSpid:";
  const Descriptor file(::open(path, O_RDONLY | O_CLOEXEC));
  NestedPids pids;
  size_t matched = 0;
  std::array<char, 4096> text{};
  for (ssize_t size = 0; (size = ::read(file.get(), text.data(), text.size())) > 0;) {
    for (const char letter : std::string_view(text.data(), static_cast<size_t>(size))) {
      if (matched < label.size()) {
        matched = letter == label[matched] ? matched + 1 : static_cast<size_t>(letter == '\n');
      } else if (letter == '\t' && pids.count < pids.ids.size()) {
        ++pids.count;
      } else if (letter >= '0' && letter <= '9' && pids.count > 0) {
        pids.ids[pids.count - 1] = pids.ids[pids.count - 1] * 10 + (letter - '0');
      } else {
        return pids;
      }
    }
  }
  return pids;
}

// Returns how many levels this process's pid namespace lies below that of /proc.
size_t depth_below_proc() noexcept {
  // The value is cached without a lock, because a forked child could inherit a lock that is held.
  static constinit std::atomic<size_t> levels{0};
  if (levels == 0) levels = read_nested_pids("/proc/self/status").count;
  const size_t count = levels;
  return count > 0 ? count - 1 : 0;
}

}  // namespace

pid_t pid_in_proc(pid_t pid) noexcept {
  if (depth_below_proc() == 0) return pid;
  const Descriptor process(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
  std::array<char, 64> path{};
  fmt::format_to_n(path.data(), path.size() - 1, "/proc/thread-self/fdinfo/{}", process.get());
  return read_nested_pids(path.data()).ids[0];
}

pid_t pid_from_proc(pid_t number) noexcept {
  const size_t depth = depth_below_proc();
  if (depth == 0) return number;
  std::array<char, 64> path{};
  fmt::format_to_n(path.data(), path.size() - 1, "/proc/{}/status", number);
  return read_nested_pids(path.data()).ids[depth];
}

bool is_own_descendant(pid_t pid) {
  while (pid > 0 && pid != ::getpid())
    pid = pid_from_proc(static_cast<pid_t>(parse_number(proc_status_field(pid, "PPid"))));
  return pid > 0;
}

}  // namespace canny
