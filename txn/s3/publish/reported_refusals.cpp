#include "txn/s3/publish/reported_refusals.hpp"

#include <fcntl.h>

#include <algorithm>
#include <set>
#include <sstream>

namespace canny::s3 {
namespace {

// The file has a null byte after each path.
File open_refusals(const Directory& manifest_directory) {
  return manifest_directory.open_file("refused", O_RDWR | O_CREAT, S_IRUSR | S_IWUSR);
}

}  // namespace

bool have_been_reported(const Directory& manifest_directory, const std::vector<Problem>& refused) {
  std::istringstream paths(open_refusals(manifest_directory).read_all());
  std::set<std::string> reported;
  for (std::string path; std::getline(paths, path, '\0');) reported.insert(path);
  return std::ranges::all_of(refused, [&](const Problem& each) { return reported.contains(each.path); });
}

void note_as_reported(const Directory& manifest_directory, const std::vector<Problem>& refused) {
  std::string paths;
  for (const Problem& each : refused) paths += each.path + '\0';
  const File file = open_refusals(manifest_directory);
  file.write(file.metadata().stat().size, paths);
  file.sync();
}

}  // namespace canny::s3
