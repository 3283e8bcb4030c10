#include "spank-plugin/working_directory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "spank-plugin/spank.hpp"

namespace canny::spank {
namespace {

// These short options of srun take no value, so they may come before a D in one argument, as in `-lD`.
constexpr const char* short_flags = "EHlOQsuvXZ";

// If the argument is -D or --chdir, returns the position at which its value begins. That is at or past the
// end if the value is the next argument. Returns 0 for any other argument.
size_t start_of_directory(const std::string& argument) {
  const std::string name = argument.substr(0, argument.find('='));
  if (name.starts_with("--ch") && std::string_view("--chdir").starts_with(name)) return name.size() + 1;
  const size_t letter = argument.find_first_not_of(short_flags, 1);
  return argument.starts_with('-') && letter != std::string::npos && argument[letter] == 'D' ? letter + 1 : 0;
}

bool is_same_file(int first, int second) {
  struct stat one {};
  struct stat other {};
  return ::fstat(first, &one) == 0 && ::fstat(second, &other) == 0 && one.st_dev == other.st_dev &&
         one.st_ino == other.st_ino;
}

}  // namespace

std::string requested_directory(std::span<const std::string> options) {
  std::string directory = ".";
  for (const char* name : {"SLURM_REMOTE_CWD", "SLURM_WORKING_DIR"}) {
    if (const char* value = std::getenv(name)) directory = value;
  }
  for (size_t i = 0; i < options.size(); ++i) {
    const size_t start = start_of_directory(options[i]);
    if (start == 0) continue;
    if (start < options[i].size()) {
      directory = options[i].substr(start);
    } else if (++i < options.size()) {
      directory = options[i];
    }
  }
  std::error_code removed;
  return std::filesystem::current_path(removed) / directory;
}

DeferredChdir::DeferredChdir(std::string directory)
    : directory_(std::move(directory)),
      stderr_(::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)),
      sink_(::memfd_create("canny", MFD_CLOEXEC)) {
  if (stderr_ && sink_) ::dup2(sink_.get(), STDERR_FILENO);
}

void DeferredChdir::enter() const {
  // By this time Slurm has usually given the task its own stderr, which must not be replaced.
  if (is_same_file(sink_.get(), STDERR_FILENO)) ::dup2(stderr_.get(), STDERR_FILENO);
  std::error_code unreadable;
  if (std::filesystem::equivalent(".", "/tmp", unreadable) && ::chdir(directory_.c_str()) != 0) {
    slurm_error("canny: cannot enter %s: %m; the task starts in /tmp", directory_.c_str());
  }
}

}  // namespace canny::spank
