#include "job/capture/local_mounts.hpp"

#include <fstream>
#include <limits>
#include <string>

#include "job/process/environment.hpp"
#include "job/protocol/variables.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/scratch/local_directory.hpp"

namespace canny {
namespace {

bool names_local_directory(const Path& path) {
  return path.filename() == local_directory_name && is_scratch_name(path.parent_path().filename().native());
}

// The kernel writes white space and backslashes as a backslash and three octal digits.
std::string decode_mount_point(std::string text) {
  for (size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 1))
    text.replace(at, 4, 1, static_cast<char>(std::stoi(text.substr(at + 1, 3), nullptr, 8)));
  return text;
}

}  // namespace

// A bind is recognised by its source. The variables would not prove it, since a job that this one has
// submitted may inherit them.
std::vector<Path> enclosing_local_directories() {
  std::vector<Path> directories;
  std::ifstream table("/proc/self/mountinfo");
  for (std::string source, point; table;) {
    // Two ids and the device come before the source.
    for (int field = 0; field < 4; ++field) std::getline(table, source, ' ');
    if (!std::getline(table, point, ' ')) break;
    if (names_local_directory(source)) directories.emplace_back(decode_mount_point(point));
    table.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  for (const Path& out : inherited_out_directories()) {
    if (names_local_directory(out)) directories.push_back(out);
  }
  return directories;
}

std::vector<Path> inherited_out_directories() {
  std::vector<Path> directories;
  while (const auto out = environment_value(protocol::out_variable_of(directories.size()).c_str()))
    directories.emplace_back(*out);
  return directories;
}

}  // namespace canny
