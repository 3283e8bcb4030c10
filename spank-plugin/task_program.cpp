#include "spank-plugin/task_program.hpp"

#include <dlfcn.h>

#include <array>
#include <cstring>
#include <stdexcept>

#include "job/protocol/variables.hpp"
#include "spank-plugin/subprocess.hpp"

namespace canny::spank {

void check_program_runs(spank_t spank, const std::string& program) {
  const std::optional<Answer> answer = run({program, "--version"}, task_environment(spank));
  if (!answer || !answer->output.starts_with("canny "))
    throw std::runtime_error("the program " + program + " does not run on this node");
}

// Once any plugin has called spank_prepend_task_argv, the task no longer uses the array of S_JOB_ARGV. Before
// Slurm had that call, a plugin could not add arguments, but it could replace argv[0].
void replace_task_program(spank_t spank, const std::string& program) {
  using Prepend = spank_err_t (*)(spank_t, int, const char**);
  if (const auto prepend = reinterpret_cast<Prepend>(::dlsym(RTLD_DEFAULT, "spank_prepend_task_argv"))) {
    spank_unsetenv(spank, protocol::program_variable);
    std::array<const char*, 2> words{program.c_str(), protocol::task_command};
    check_spank(prepend(spank, words.size(), words.data()));
    return;
  }
  int count = 0;
  char** arguments = nullptr;
  check_spank(spank_get_item(spank, S_JOB_ARGV, &count, &arguments));
  if (count < 1) throw std::runtime_error("the task has no command");
  check_spank(spank_setenv(spank, protocol::program_variable, arguments[0], 1));
  arguments[0] = ::strdup(program.c_str());
}

}  // namespace canny::spank
