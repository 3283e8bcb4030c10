#include "job/capture/open_writers.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <boost/filesystem/directory.hpp>
#include <boost/filesystem/operations.hpp>

#include "job/process/proc_files.hpp"
#include "job/process/proc_ids.hpp"
#include "job/text/parse.hpp"

namespace canny {
namespace {

namespace fs = boost::filesystem;

// Processes start and end during the scan, so errors are expected and ignored.
template <class Predicate>
bool any_entry(const Path& directory, const Predicate& predicate) {
  boost::system::error_code gone;
  for (fs::directory_iterator entry(directory, gone), end; !gone && entry != end; entry.increment(gone)) {
    if (predicate(entry->path())) return true;
  }
  return false;
}

// The permission bits of a link in /proc/PID/fd show whether the file was opened for writing.
bool is_open_for_writing(const Path& link, const Path& file) {
  boost::system::error_code gone;
  struct stat status {};
  return fs::read_symlink(link, gone) == file && ::lstat(link.c_str(), &status) == 0 &&
         (status.st_mode & S_IWUSR) != 0;
}

}  // namespace

bool is_exiting_with_failure(pid_t thread) {
  // An exiting thread releases its memory before it closes its files, so a thread that has a VmSize is not
  // exiting. This check must come first. Reading /proc/PID/stat blocks while the thread closes files during
  // an exec, and that close is waiting for this very call.
  if (!proc_status_field(thread, "VmSize").empty()) return false;
  const std::string line = read_whole_file(fmt::format("/proc/{0}/task/{0}/stat", pid_in_proc(thread)));
  const std::vector<std::string> fields = split(line.substr(line.rfind(')') + 1), ' ');
  constexpr size_t exit_code = 52 - 3;  // The exit code is field 52, and `fields` starts at field 3.
  return fields.size() > exit_code && !fields[exit_code].starts_with('0');
}

bool has_writer(const Path& file) {
  const pid_t self = pid_in_proc(::getpid());
  return any_entry("/proc", [&](const Path& process) {
    const auto pid = static_cast<pid_t>(parse_number(process.filename().native()));
    return pid != 0 && pid != self &&
           any_entry(process / "fd", [&](const Path& link) { return is_open_for_writing(link, file); });
  });
}

}  // namespace canny
