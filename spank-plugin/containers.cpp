#include "spank-plugin/containers.hpp"

#include <algorithm>
#include <array>

#include "job/protocol/variables.hpp"

namespace canny::spank {
namespace {

// Slurm keeps each option of a plugin in a variable, such as _SLURM_SPANK_OPTION_pyxis_container_image.
bool is_container_variable(std::string_view name) {
  constexpr auto names = std::to_array<std::string_view>(
      {protocol::container_variable, "SLURM_CONTAINER", "PYXIS_CONTAINER_IMAGE", "PYXIS_CONTAINER_NAME"});
  return std::ranges::find(names, name) != names.end() ||
         (name.find("_SLURM_SPANK_OPTION_") != std::string_view::npos &&
          (name.ends_with("_container_image") || name.ends_with("_container_name")));
}

}  // namespace

bool is_container_option(std::string_view word) {
  const std::string_view name = word.substr(0, word.find('='));
  return name == "--container" || name == "--container-image" || name == "--container-name";
}

bool has_container_variable(char** environment) {
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    const size_t equals = entry.find('=');
    if (equals + 1 < entry.size() && is_container_variable(entry.substr(0, equals))) return true;
  }
  return false;
}

std::runtime_error container_error() {
  return std::runtime_error(
      "canny cannot start inside a container; submit a script on one node with sbatch --canny-txn, and give "
      "the container's options only to an srun in that script");
}

}  // namespace canny::spank
