#include "job/slurm/task_set.hpp"

#include <fmt/core.h>

#include <charconv>

namespace canny {
namespace {

constexpr uint32_t max_index = 4'000'000;  // Slurm's MaxArraySize cannot be set to allow more.

// These two remove what they have read from the start of the text.
bool take(std::string_view& text, char wanted) {
  if (!text.starts_with(wanted)) return false;
  text.remove_prefix(1);
  return true;
}

std::optional<uint32_t> take_number(std::string_view& text) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || number > max_index) return std::nullopt;
  text = {end, text.end()};
  return number;
}

}  // namespace

std::optional<ArrayTaskId> array_task_of(std::string_view job) {
  const size_t underscore = job.find('_');
  if (underscore == std::string_view::npos) return std::nullopt;
  std::string_view rest = job.substr(underscore + 1);
  const std::optional<uint32_t> index = take_number(rest);
  if (!index || !rest.empty()) return std::nullopt;
  return ArrayTaskId{std::string(job.substr(0, underscore)), *index};
}

std::optional<TaskSet> parse_tasks(std::string_view text) {
  TaskSet tasks;
  do {
    const std::optional<uint32_t> first = take_number(text);
    const std::optional<uint32_t> last = take(text, '-') ? take_number(text) : first;
    const std::optional<uint32_t> step = take(text, ':') ? take_number(text) : 1;
    if (!first || !last || !step || *last < *first || *step == 0) return std::nullopt;
    for (uint32_t index = *first; index <= *last; index += *step) tasks.insert(tasks.end(), index);
  } while (take(text, ','));
  if (take(text, '%') && !take_number(text)) return std::nullopt;
  return text.empty() ? std::optional(std::move(tasks)) : std::nullopt;
}

std::string format_tasks(const TaskSet& tasks) {
  std::string text;
  for (auto next = tasks.begin(); next != tasks.end();) {
    const uint32_t first = *next;
    uint32_t last = first;
    while (++next != tasks.end() && *next == last + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ",", first);
    if (last > first) text += fmt::format("-{}", last);
  }
  return text;
}

}  // namespace canny
