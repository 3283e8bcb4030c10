#include "job/launch/launch_spec.hpp"

#include <algorithm>
#include <boost/filesystem/operations.hpp>

#include "job/protocol/variables.hpp"
#include "txn/base/paths.hpp"

namespace canny {

LaunchSpec launch_in_view(const std::vector<std::string>& command, const Path& target, const Path& out,
                          const std::vector<Path>& inputs, const Path& directory) {
  boost::system::error_code removed;
  const Path here = boost::filesystem::current_path(removed);
  LaunchSpec launch{command, {{protocol::out_variable, out.native()}}};
  if (!directory.empty()) {
    launch.directory = directory;
  } else if (is_within(here, target)) {
    launch.directory = here == target ? out : out / here.lexically_relative(target);
  } else if (out != target) {
    launch.directory = out;
    std::string& program = launch.command.front();
    if (program.find('/') != std::string::npos) program = boost::filesystem::absolute(program, here).native();
  } else if (std::ranges::any_of(inputs, [&](const Path& input) { return is_within(here, input); })) {
    launch.directory = here;  // The inherited directory is the one that the input covers.
  }
  if (out != target) launch.variables["PWD"] = launch.directory.native();
  return launch;
}

}  // namespace canny
