// Runs as root, in slurmstepd.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "spank-plugin/directory.hpp"
#include "spank-plugin/site.hpp"
#include "spank-plugin/spank.hpp"

namespace canny::spank {

// What all tasks of a step agree on, because slurmstepd settles it before it forks them.
struct Step {
  uint64_t node = 0;  // slurmstepd's mount namespace, which tells apart several slurmd on one host
  std::string token;  // random

  static Step begin();
};

// In a task's process, before it becomes the user's. Takes the task into its job's view if there is one, and
// puts canny in the task's place if the step asked for a transaction. It leaves any other task as it is.
std::optional<SecondTry> prepare_task(spank_t spank, const Site& site, const Step& step);

// Once the step's tasks have ended.
void clean_up(spank_t spank, const Step& step);

}  // namespace canny::spank
