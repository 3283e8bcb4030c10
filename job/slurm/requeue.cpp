#include "job/slurm/requeue.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <boost/filesystem/operations.hpp>
#include <cerrno>

#include "job/process/descriptors.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

std::string link_to(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

// Slurm opens logs with O_APPEND, and neither sendfile() nor copy_file_range() can write to such a file.
bool copy_and_sync(int from, int to) {
  std::array<char, 64 * kib> buffer{};
  ssize_t count = 0;
  while ((count = ::read(from, buffer.data(), buffer.size())) > 0) {
    if (::write(to, buffer.data(), static_cast<size_t>(count)) != count) return false;
  }
  return count == 0 && ::fsync(to) == 0;
}

}  // namespace

JobRequeuer::JobRequeuer(SlurmJob job) : job_(std::move(job)) {
  Path previous;
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    boost::system::error_code error;
    const Path path = boost::filesystem::read_symlink(link_to(fd), error);
    if (!S_ISREG(status_of(fd).st_mode) || path == previous) continue;
    previous = path;
    Descriptor directory(::open(path.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    logs_.push_back({fd, std::move(directory), path.filename().native() + ".earlier"});
    if (job_.restarts > 0) logs_.back().restore();
  }
}

void JobRequeuer::request() const {
  log::notice("requeueing job {}", job_.id);
  for (const Log& each : logs_) each.save();
  try {
    scontrol({"requeue", job_.id});
  } catch (const Error& error) {
    log::warning("no retry: {}", error.what());
    for (const Log& each : logs_) ::unlinkat(each.directory.get(), each.copy_name.c_str(), 0);
  }
}

void JobRequeuer::Log::save() const {
  const Descriptor original(::open(link_to(fd).c_str(), O_RDONLY | O_CLOEXEC));
  const Descriptor copy(::openat(directory.get(), copy_name.c_str(),
                                 O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC,
                                 status_of(fd).st_mode & ACCESSPERMS));
  if (!copy || !copy_and_sync(original.get(), copy.get())) {
    log::warning("cannot keep this attempt's log as {}: {}", escape(copy_name), describe_errno(errno));
  }
}

void JobRequeuer::Log::restore() const {
  const Descriptor copy(::openat(directory.get(), copy_name.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
  if (!copy) return;
  const bool was_emptied = status_of(fd).st_size < status_of(copy.get()).st_size;
  if (!was_emptied || copy_and_sync(copy.get(), fd)) ::unlinkat(directory.get(), copy_name.c_str(), 0);
}

}  // namespace canny
