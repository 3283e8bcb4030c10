#include "job/launch/processors.hpp"

#include <sched.h>
#include <unistd.h>

#include <array>
#include <boost/filesystem/directory.hpp>
#include <cstring>
#include <optional>

#include "job/process/environment.hpp"
#include "job/process/proc_files.hpp"
#include "job/process/proc_ids.hpp"
#include "job/text/parse.hpp"

namespace canny {
namespace {

// One cpu_set_t has room for only 1,024 processors.
using ProcessorSet = std::array<cpu_set_t, 8>;

// Returns an empty set if the process is gone. 0 stands for the calling thread.
ProcessorSet binding_of(pid_t process) {
  ProcessorSet set{};
  ::sched_getaffinity(process, sizeof set, set.data());
  return set;
}

void bind_thread(pid_t thread, const ProcessorSet& set) noexcept {
  ::sched_setaffinity(thread, sizeof set, set.data());
}

std::optional<ProcessorSet>& task_binding() {
  static constinit std::optional<ProcessorSet> instance;
  return instance;
}

void bind_all_threads(const ProcessorSet& set) {
  boost::system::error_code error;
  for (const auto& entry : boost::filesystem::directory_iterator("/proc/self/task", error)) {
    const pid_t thread = pid_from_proc(static_cast<pid_t>(parse_number(entry.path().filename().native())));
    bind_thread(thread, set);
  }
}

}  // namespace

void use_all_processors_of_job() {
  const ProcessorSet own = binding_of(0);
  task_binding() = own;
  ProcessorSet all{};
  std::memset(all.data(), 0xff, sizeof all);
  bind_thread(0, all);
  const ProcessorSet allowed = binding_of(0);
  const long count = CPU_COUNT_S(sizeof allowed, allowed.data());
  const bool is_confined = read_whole_file("/proc/self/cpuset").find("/step_") != std::string::npos &&
                           count < ::sysconf(_SC_NPROCESSORS_ONLN);
  const bool has_whole_node = static_cast<uint64_t>(count) <= environment_number("SLURM_CPUS_ON_NODE");
  bind_all_threads(is_confined || has_whole_node ? allowed : own);
}

void use_processors_of(pid_t task) {
  if (!task_binding()) return;
  const ProcessorSet own = binding_of(0);
  ProcessorSet both = binding_of(task);
  CPU_OR_S(sizeof both, both.data(), both.data(), own.data());
  if (!CPU_EQUAL_S(sizeof both, both.data(), own.data())) bind_all_threads(both);
}

void restore_task_binding() noexcept {
  if (const std::optional<ProcessorSet>& set = task_binding()) bind_thread(0, *set);
}

}  // namespace canny
