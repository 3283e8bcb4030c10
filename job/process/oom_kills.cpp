#include "job/process/oom_kills.hpp"

#include <unistd.h>

#include "job/process/proc_files.hpp"
#include "job/text/parse.hpp"

namespace canny {
namespace {

// A line of /proc/self/cgroup is "4:memory:PATH" for cgroup v1, and "0::PATH" for cgroup v2.
std::string counter_file(OomKills::Scope scope) {
  std::string group;
  for (const std::string& line : split(read_whole_file("/proc/self/cgroup"), '\n')) {
    const std::string path = line.substr(line.find(':', line.find(':') + 1) + 1);
    if (line.find(":memory:") != std::string::npos)
      return "/sys/fs/cgroup/memory" + path + "/memory.oom_control";
    if (line.starts_with("0::")) group = path;
  }
  if (const size_t step = group.find("/step_"); step != std::string::npos)
    group = group.substr(0, scope == OomKills::Scope::slurm_job ? step : group.find('/', step + 1));
  // A group without the memory controller is counted in the nearest one above it that has it.
  for (; group.starts_with('/'); group.resize(group.rfind('/'))) {
    std::string file = "/sys/fs/cgroup" + group + "/memory.events";
    if (::access(file.c_str(), R_OK) == 0) return file;
  }
  return {};
}

uint64_t kills_in(const std::string& file) {
  for (const std::string& line : split(read_whole_file(file), '\n')) {
    if (line.starts_with("oom_kill ")) return parse_number(line.substr(line.find(' ') + 1));
  }
  return 0;
}

}  // namespace

OomKills::OomKills(Scope scope) : file_(counter_file(scope)), at_start_(kills_in(file_)) {}

uint64_t OomKills::count() const {
  const uint64_t now = kills_in(file_);
  return now > at_start_ ? now - at_start_ : 0;
}

}  // namespace canny
