#include "cli/job/writers.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <boost/filesystem/operations.hpp>

#include "cli/job/system.hpp"
#include "cli/settings/values.hpp"

namespace canny {
namespace {

namespace fs = boost::filesystem;

// Processes come and go, so any step may fail.
template <class Predicate>
bool any_entry(const Path& directory, const Predicate& predicate) {
  boost::system::error_code gone;
  for (fs::directory_iterator entry(directory, gone), end; !gone && entry != end; entry.increment(gone)) {
    if (predicate(entry->path())) return true;
  }
  return false;
}

// The mode of a link in /proc/PID/fd shows how the file was opened.
bool writes_to(const Path& link, const Path& file) {
  boost::system::error_code gone;
  struct stat status {};
  return fs::read_symlink(link, gone) == file && ::lstat(link.c_str(), &status) == 0 &&
         (status.st_mode & S_IWUSR) != 0;
}

}  // namespace

bool is_failing(pid_t thread) {
  // An exiting thread gives up its memory before its files. That must be asked first: `stat` would wait for
  // a thread that is closing files in an exec, and so for this very call.
  if (!process_status(thread, "VmSize").empty()) return false;
  const std::string line = read_whole_file(fmt::format("/proc/{0}/task/{0}/stat", thread));
  const std::vector<std::string> fields = split(line.substr(line.rfind(')') + 1), ' ');
  constexpr size_t exit_code = 52 - 3;  // the first field after the name is the third
  return fields.size() > exit_code && !fields[exit_code].starts_with('0');
}

bool has_writer(const Path& file) {
  return any_entry("/proc", [&](const Path& process) {
    const auto pid = static_cast<pid_t>(number_in(process.filename().native()));
    return pid != 0 && pid != ::getpid() &&
           any_entry(process / "fd", [&](const Path& link) { return writes_to(link, file); });
  });
}

}  // namespace canny
