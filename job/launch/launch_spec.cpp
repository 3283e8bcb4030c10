#include "job/launch/launch_spec.hpp"

#include <algorithm>
#include <boost/filesystem/operations.hpp>
#include <set>

#include "job/protocol/variables.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

std::vector<Path> nested_targets_of(const JobPaths& paths) {
  std::set<Path> directories;  // A directory sorts before those below it.
  for (Path path : paths.named_targets) {
    for (; std::ranges::count(paths.targets, path) == 0; path = path.parent_path())
      directories.insert(paths.as_seen(path).value());
  }
  return {directories.begin(), directories.end()};
}

}  // namespace

std::optional<Path> JobPaths::as_seen(const Path& path) const {
  for (size_t i = 0; i < targets.size(); ++i) {
    if (is_within(path, targets[i]))
      return path == targets[i] ? outs.at(i) : outs.at(i) / path.lexically_relative(targets[i]);
  }
  return std::nullopt;
}

EnvironmentMap out_variables(const std::vector<Path>& directories) {
  EnvironmentMap variables;
  for (size_t i = 0; i < directories.size() || environment_value(protocol::out_variable_of(i).c_str()); ++i)
    variables[protocol::out_variable_of(i)] = i < directories.size() ? directories[i].native() : "";
  return variables;
}

LaunchSpec launch_in_view(const std::vector<std::string>& command, const JobPaths& paths,
                          const Path& directory) {
  boost::system::error_code removed;
  const Path here = boost::filesystem::current_path(removed);
  std::vector<Path> named_outs;
  named_outs.reserve(paths.named_targets.size());
  for (const Path& target : paths.named_targets) named_outs.push_back(paths.as_seen(target).value());
  LaunchSpec launch{
      .command = command, .variables = out_variables(named_outs), .nested_targets = nested_targets_of(paths)};
  const bool is_at_side = paths.outs != paths.targets;
  if (!directory.empty()) {
    launch.directory = directory;
  } else if (const std::optional<Path> in_view = paths.as_seen(here)) {
    launch.directory = *in_view;
  } else if (is_at_side) {
    launch.directory = named_outs.front();
    if (!removed) launch.variables["OLDPWD"] = here.native();
    std::string& program = launch.command.front();
    if (program.find('/') != std::string::npos) program = boost::filesystem::absolute(program, here).native();
  } else if (is_within_any(here, paths.inputs)) {
    launch.directory = here;  // The inherited directory is the one that the input covers.
  }
  if (is_at_side) launch.variables["PWD"] = launch.directory.native();
  return launch;
}

}  // namespace canny
