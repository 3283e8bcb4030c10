#include "spank-plugin/supervisor_info.hpp"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <array>
#include <sstream>
#include <stdexcept>

#include "spank-plugin/spank.hpp"
#include "txn/base/descriptor.hpp"

namespace canny::spank {
namespace {

constexpr const char* directory_path = "/run/canny";
constexpr const char* format_version = "canny-step-1";

Descriptor open_in(int directory, const char* name, int flags = O_RDONLY) {
  return Descriptor(::openat(directory, name, flags | O_CLOEXEC, S_IRUSR | S_IWUSR));
}

Descriptor if_only_root_writes(Descriptor file) {
  struct stat status {};
  const bool is_safe =
      ::fstat(file.get(), &status) == 0 && status.st_uid == 0 && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return is_safe ? std::move(file) : Descriptor();
}

Descriptor open_info_directory() {
  return if_only_root_writes(open_in(AT_FDCWD, directory_path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
}

std::string text_of(const Descriptor& file) {
  std::array<char, 2048> text{};
  const ssize_t size = ::read(file.get(), text.data(), text.size());
  return {text.data(), size > 0 ? static_cast<size_t>(size) : 0};
}

uint64_t inode_of(const Descriptor& file) {
  struct stat status {};
  return ::fstat(file.get(), &status) == 0 ? status.st_ino : 0;
}

// The start time is field 22 of /proc/PID/stat. Field 2 is the name of the process, which may contain spaces
// and ends at the last parenthesis.
uint64_t start_time_of(const Descriptor& process) {
  const std::string text = text_of(open_in(process.get(), "stat"));
  std::istringstream fields(text.substr(text.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 22; ++field) fields >> skipped;
  uint64_t time = 0;
  fields >> time;
  return time;
}

}  // namespace

uint64_t own_mount_namespace() { return inode_of(open_in(AT_FDCWD, "/proc/self/ns/mnt")); }

SupervisorInfo SupervisorInfo::of_this_process(uid_t uid, std::string token) {
  return {uid, ::getpid(), start_time_of(open_in(AT_FDCWD, "/proc/self")), own_mount_namespace(),
          std::move(token)};
}

std::optional<SupervisorInfo> SupervisorInfo::read(const std::string& name) {
  const Descriptor file =
      if_only_root_writes(open_in(open_info_directory().get(), name.c_str(), O_RDONLY | O_NOFOLLOW));
  std::istringstream fields(text_of(file));
  std::string version;
  SupervisorInfo info;
  fields >> version >> info.uid >> info.pid >> info.start_time >> info.mount_namespace >> info.token;
  // Another task may be writing the file right now, so require the final newline.
  if (fields.get() != '\n' || version != format_version) return std::nullopt;
  return info;
}

void SupervisorInfo::write(const std::string& name) const {
  ::mkdir(directory_path, S_IRWXU);
  const Descriptor directory = open_info_directory();
  if (!directory)
    throw std::runtime_error(std::string(directory_path) +
                             " must be a directory that only root can write to");
  std::ostringstream fields;
  fields << format_version << ' ' << uid << ' ' << pid << ' ' << start_time << ' ' << mount_namespace << ' '
         << token << '\n';
  const std::string text = fields.str();
  const Descriptor file = open_in(directory.get(), name.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  require(file && ::write(file.get(), text.data(), text.size()) == std::ssize(text),
          "write the job's record");
}

void SupervisorInfo::remove(const std::string& name) {
  ::unlinkat(open_info_directory().get(), name.c_str(), 0);
}

bool SupervisorInfo::join() const {
  const Descriptor process = open_in(AT_FDCWD, ("/proc/" + std::to_string(pid)).c_str());
  const Descriptor mounts = open_in(process.get(), "ns/mnt");
  if (!mounts || start_time_of(process) != start_time) return false;

  // The supervisor belongs to the user, who could have moved it into a namespace with mounts of their own. A
  // setuid program there would trust a fake /etc. Such a namespace may even reuse the inode number, but it is
  // owned by another user namespace, so check both.
  const Descriptor owner(::ioctl(mounts.get(), NS_GET_USERNS));
  if (inode_of(mounts) != mount_namespace ||
      inode_of(owner) != inode_of(open_in(AT_FDCWD, "/proc/self/ns/user"))) {
    throw std::runtime_error("the job's supervisor has left the namespace that was made for it");
  }
  require(::setns(mounts.get(), CLONE_NEWNS) == 0, "enter the job's mount namespace");
  return true;
}

}  // namespace canny::spank
