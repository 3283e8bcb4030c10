#include "spank-plugin/record.hpp"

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

constexpr const char* folder_path = "/run/canny";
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

Descriptor open_folder() {
  return if_only_root_writes(open_in(AT_FDCWD, folder_path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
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

// Field 22 of `stat`. The second is the process's name, which ends at the last parenthesis.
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

Record Record::of_this_process(uid_t uid, std::string token) {
  return {uid, ::getpid(), start_time_of(open_in(AT_FDCWD, "/proc/self")), own_mount_namespace(),
          std::move(token)};
}

std::optional<Record> Record::read(const std::string& name) {
  const Descriptor file =
      if_only_root_writes(open_in(open_folder().get(), name.c_str(), O_RDONLY | O_NOFOLLOW));
  std::istringstream fields(text_of(file));
  std::string version;
  Record record;
  fields >> version >> record.uid >> record.pid >> record.start_time >> record.mount_namespace >>
      record.token;
  // A reader may come while the record is being written.
  if (fields.get() != '\n' || version != format_version) return std::nullopt;
  return record;
}

void Record::write(const std::string& name) const {
  ::mkdir(folder_path, S_IRWXU);
  const Descriptor folder = open_folder();
  if (!folder)
    throw std::runtime_error(std::string(folder_path) + " must be a directory that only root can write to");
  std::ostringstream fields;
  fields << format_version << ' ' << uid << ' ' << pid << ' ' << start_time << ' ' << mount_namespace << ' '
         << token << '\n';
  const std::string text = fields.str();
  const Descriptor file = open_in(folder.get(), name.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  require(file && ::write(file.get(), text.data(), text.size()) == std::ssize(text),
          "write the job's record");
}

void Record::remove(const std::string& name) { ::unlinkat(open_folder().get(), name.c_str(), 0); }

bool Record::join() const {
  const Descriptor process = open_in(AT_FDCWD, ("/proc/" + std::to_string(pid)).c_str());
  const Descriptor mounts = open_in(process.get(), "ns/mnt");
  if (!mounts || start_time_of(process) != start_time) return false;

  // The process is the user's, and could have moved to a namespace with mounts of the user's making, where a
  // setuid program would trust a false /etc. That one may even reuse the inode, but it has another owner.
  const Descriptor owner(::ioctl(mounts.get(), NS_GET_USERNS));
  if (inode_of(mounts) != mount_namespace ||
      inode_of(owner) != inode_of(open_in(AT_FDCWD, "/proc/self/ns/user"))) {
    throw std::runtime_error("the job's supervisor has left the namespace that was made for it");
  }
  require(::setns(mounts.get(), CLONE_NEWNS) == 0, "enter the job's mount namespace");
  return true;
}

}  // namespace canny::spank
