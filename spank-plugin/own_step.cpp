#include "spank-plugin/own_step.hpp"

#include <unistd.h>

#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "job/protocol/variables.hpp"
#include "spank-plugin/options.hpp"
#include "spank-plugin/subprocess.hpp"

namespace canny::spank {
namespace {

struct EndCommand {
  std::vector<std::string> words;
  pid_t srun = 0;  // A child of srun may run the exit hook too.
};

// This is never destroyed, because srun calls the last hook after static destructors have run.
EndCommand& end_command() {
  static auto& command = *new EndCommand;
  return command;
}

}  // namespace

void prepare_own_step(const SiteConfig& site) {
  const char* seed = std::getenv(protocol::seed_variable);
  if (seed == nullptr) return;
  std::vector<std::string>& words = end_command().words;
  try {
    words = {site.find_program(), protocol::end_step_command};
  } catch (const std::runtime_error&) {
    return;  // Only the compute nodes need canny.
  }
  words.insert(words.end(), request().options.begin(), request().options.end());
  words.insert(words.end(), {"--", seed});
}

void begin_own_step(spank_t spank) {
  EndCommand& command = end_command();
  uint32_t job = 0;
  uint32_t step = 0;
  // The parts of a heterogeneous step each come here.
  if (command.words.empty() || command.srun != 0 || spank_get_item(spank, S_JOB_ID, &job) != ESPANK_SUCCESS ||
      spank_get_item(spank, S_JOB_STEPID, &step) != ESPANK_SUCCESS)
    return;
  command.words.insert(command.words.end(), {std::to_string(job), std::to_string(step)});
  command.srun = ::getpid();
}

void end_own_step() {
  if (end_command().srun == ::getpid()) run(std::exchange(end_command(), {}).words, environ);
}

}  // namespace canny::spank
