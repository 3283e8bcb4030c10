// The hooks. None returns a failure: Slurm ignores that of an `optional` plugin, and would run the job
// unprotected, while that of a `required` one can drain the node. Instead the client or the task exits. For
// the same reason the commit is not here but in `canny run`.
#include <cstdlib>
#include <exception>

#include "spank-plugin/client.hpp"
#include "spank-plugin/options.hpp"
#include "spank-plugin/protocol.hpp"
#include "spank-plugin/script_step.hpp"
#include "spank-plugin/task.hpp"

namespace canny::spank {
namespace {

template <class Work>
bool succeeds(const Work& work) noexcept {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    slurm_error("canny: %s", error.what());
    return false;
  }
}

Step& this_step() {
  static Step step;
  return step;
}

std::optional<SecondTry>& second_try() {
  static std::optional<SecondTry> instance;
  return instance;
}

Site site_from(int count, char** arguments) { return Site({arguments, static_cast<size_t>(count)}); }

}  // namespace

extern "C" {

// Declared first, because in C++ a constant is otherwise private to its file.
extern const char plugin_name[], plugin_type[];
extern const unsigned int plugin_version, spank_plugin_version;
SPANK_PLUGIN(canny, 1)

}  // extern "C"
}  // namespace canny::spank

using namespace canny::spank;

int slurm_spank_init(spank_t spank, int /*ac*/, char** /*argv*/) {
  register_options(spank);
  if (spank_remote(spank) == 1) succeeds([] { this_step() = Step::begin(); });
  return ESPANK_SUCCESS;
}

int slurm_spank_init_post_opt(spank_t /*spank*/, int ac, char** argv) {
  if (spank_context() != S_CTX_LOCAL && spank_context() != S_CTX_ALLOCATOR) return ESPANK_SUCCESS;
  if (!succeeds([&] { export_request(site_from(ac, argv)); })) std::exit(EXIT_FAILURE);
  return ESPANK_SUCCESS;
}

int slurm_spank_local_user_init(spank_t spank, int /*ac*/, char** /*argv*/) {
  if (!succeeds([&] { begin_script_step(spank); })) ::setenv(step_variable, refused_step, 1);
  return ESPANK_SUCCESS;
}

int slurm_spank_task_init_privileged(spank_t spank, int ac, char** argv) {
  if (!succeeds([&] { second_try() = prepare_task(spank, site_from(ac, argv), this_step()); }))
    std::_Exit(EXIT_FAILURE);
  return ESPANK_SUCCESS;
}

int slurm_spank_task_init(spank_t /*spank*/, int /*ac*/, char** /*argv*/) {
  if (const std::optional<SecondTry>& pending = second_try()) succeeds([&] { pending->enter(); });
  return ESPANK_SUCCESS;
}

int slurm_spank_exit(spank_t spank, int /*ac*/, char** /*argv*/) {
  if (spank_remote(spank) == 1) succeeds([&] { clean_up(spank, this_step()); });
  int status = 0;
  succeeds([&] { status = end_script_step(); });
  if (status != 0) std::_Exit(status);
  return ESPANK_SUCCESS;
}
