// Sets of indices of a job array, in the notation of `sbatch --array` and squeue.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace canny {

using TaskSet = std::set<uint32_t>;

struct ArrayTaskId {
  std::string array;
  uint32_t index = 0;
};

// Takes apart a job id such as "81234_17". Returns nothing for a job that is no task of an array.
std::optional<ArrayTaskId> array_task_of(std::string_view job);

// Reads a text such as "3-5,9", "1-99:2" or "1-50%4". The limit on running tasks after `%` is ignored.
// Returns nothing if the text is no such list.
std::optional<TaskSet> parse_tasks(std::string_view text);

// Returns a text such as "3-5,9".
std::string format_tasks(const TaskSet& tasks);

}  // namespace canny
