#include "job/slurm/array_queue.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "job/process/environment.hpp"
#include "job/process/subprocess.hpp"
#include "job/slurm/task_set.hpp"
#include "job/text/parse.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"

namespace canny {

ArrayQueue fetch_array_queue(const std::string& array) {
  // The user's defaults for squeue, such as a partition, could hide tasks.
  std::vector<std::string> command{"env"};
  for (const std::string& variable : environment_with({})) {
    if (variable.starts_with("SQUEUE_")) command.insert(command.end(), {"-u", split(variable, '=').front()});
  }
  command.insert(command.end(), {"squeue", "--noheader", "--all", "--array", "--states=all",
                                 "--jobs=" + array, "--format=%F %K %T %U"});
  const ProgramResult result = run_program(std::move(command), {{"SLURM_BITSTR_LEN", "0"}});
  if (result.status != 0 && result.errors.ends_with("Invalid job id specified")) return {};
  if (result.status != 0) throw Error(ErrorKind::io, fmt::format("squeue failed: {}", escape(result.errors)));

  ArrayQueue queue;
  for (const std::string& line : split(result.output, '\n')) {
    const std::vector<std::string> fields = split(line, ' ');
    if (fields.size() != 4 || fields[0] != array || parse_number(fields[3]) != ::getuid()) continue;
    // Tasks that were cancelled before they started may share one line, in spite of --array.
    for (const uint32_t index : parse_tasks(fields[1]).value_or(TaskSet{})) queue[index] = fields[2];
  }
  return queue;
}

bool is_final_job_state(const std::string& state) {
  constexpr auto final_states =
      std::to_array<std::string_view>({"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED",
                                       "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"});
  return std::ranges::find(final_states, state) != final_states.end();
}

}  // namespace canny
