// Defines the SPANK hooks that Slurm calls.
//
// No hook returns a failure. Slurm ignores the failure of an `optional` plugin, and would run the job without
// its transaction. The failure of a `required` plugin can drain the node. So after an error, the hook makes
// srun, sbatch or the task exit instead. For the same reason, the commit happens in `canny run` and not in a
// hook.
#include <cstdlib>
#include <exception>

#include "job/protocol/variables.hpp"
#include "spank-plugin/client.hpp"
#include "spank-plugin/options.hpp"
#include "spank-plugin/own_step.hpp"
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

StepContext& this_step() {
  static StepContext step;
  return step;
}

PreparedTask& this_task() {
  static PreparedTask instance;
  return instance;
}

SiteConfig site_config_from(int count, char** arguments) {
  return SiteConfig({arguments, static_cast<size_t>(count)});
}

}  // namespace

extern "C" {

// These must be declared `extern` first, because in C++ a constant otherwise has internal linkage.
extern const char plugin_name[], plugin_type[];
extern const unsigned int plugin_version, spank_plugin_version;
SPANK_PLUGIN(canny, 1)

}  // extern "C"
}  // namespace canny::spank

namespace protocol = canny::protocol;
using namespace canny::spank;

int slurm_spank_init(spank_t spank, int /*ac*/, char** /*argv*/) {
  register_options(spank);
  if (spank_remote(spank) == 1) succeeds([] { this_step() = StepContext::begin(); });
  return ESPANK_SUCCESS;
}

int slurm_spank_init_post_opt(spank_t /*spank*/, int ac, char** argv) {
  if (spank_context() != S_CTX_LOCAL && spank_context() != S_CTX_ALLOCATOR) return ESPANK_SUCCESS;
  const auto prepare = [&] {
    const SiteConfig site = site_config_from(ac, argv);
    export_request(site);
    prepare_own_step(site);
  };
  if (!succeeds(prepare)) std::exit(EXIT_FAILURE);
  return ESPANK_SUCCESS;
}

int slurm_spank_local_user_init(spank_t spank, int /*ac*/, char** /*argv*/) {
  succeeds([&] { begin_own_step(spank); });
  if (!succeeds([&] { begin_script_step(spank); })) ::setenv(protocol::step_variable, refused_step, 1);
  return ESPANK_SUCCESS;
}

int slurm_spank_task_init_privileged(spank_t spank, int ac, char** argv) {
  if (!succeeds([&] { this_task() = prepare_task(spank, site_config_from(ac, argv), this_step()); }))
    std::_Exit(EXIT_FAILURE);
  return ESPANK_SUCCESS;
}

int slurm_spank_task_init(spank_t spank, int /*ac*/, char** /*argv*/) {
  if (!succeeds([&] { start_task(spank, this_task(), this_step()); })) std::_Exit(EXIT_FAILURE);
  return ESPANK_SUCCESS;
}

int slurm_spank_exit(spank_t spank, int /*ac*/, char** /*argv*/) {
  if (spank_remote(spank) == 1) succeeds([&] { clean_up(spank, this_step()); });
  succeeds(end_own_step);
  int status = 0;
  succeeds([&] { status = end_script_step(); });
  if (status != 0) std::_Exit(status);
  return ESPANK_SUCCESS;
}
