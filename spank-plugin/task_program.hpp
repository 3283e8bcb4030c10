// Makes Slurm start canny in place of a task's program. This code runs in the task's process, as the user.
#pragma once

#include <string>

#include "spank-plugin/spank.hpp"

namespace canny::spank {

// Throws unless `program --version` works in the task's environment.
void check_program_runs(spank_t spank, const std::string& program);

// Slurm may keep a pointer into `program`, so that string must stay unchanged until the exec.
void replace_task_program(spank_t spank, const std::string& program);

}  // namespace canny::spank
