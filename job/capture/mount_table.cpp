#include "job/capture/mount_table.hpp"

#include <mntent.h>
#include <sys/statvfs.h>

#include <cctype>
#include <memory>
#include <vector>

#include "job/process/proc_ids.hpp"
#include "job/protocol/mounter.hpp"
#include "txn/base/error.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

// An empty type stands for any.
bool has_mount_of_type(pid_t process, const Path& path, std::string_view type) {
  const std::vector<MountEntry> mounts = MountEntry::all(std::to_string(pid_in_proc(process)));
  // An empty table means that the table could not be read, which proves nothing.
  return mounts.empty() || std::ranges::any_of(mounts, [&](const MountEntry& mount) {
           return (type.empty() || mount.type == type) && mount.point == path;
         });
}

}  // namespace

std::vector<MountEntry> MountEntry::all(const std::string& process) {
  const std::unique_ptr<FILE, int (*)(FILE*)> table(
      ::setmntent(("/proc/" + process + "/mounts").c_str(), "re"), ::endmntent);
  std::vector<MountEntry> mounts;
  mntent entry{};
  std::vector<char> buffer(16 * kib);
  while (table &&
         ::getmntent_r(table.get(), &entry, buffer.data(), static_cast<int>(buffer.size())) != nullptr) {
    mounts.push_back({entry.mnt_type, entry.mnt_fsname, entry.mnt_dir});
  }
  return mounts;
}

MountEntry MountEntry::containing(const Path& path) {
  MountEntry best{"unknown", "unknown"};
  for (const MountEntry& mount : all()) {
    if (mount.point.size() >= best.point.size() && is_within(path, mount.point)) best = mount;
  }
  return best;
}

std::string MountEntry::key() const {
  std::string name = (type + "-" + source).substr(0, 200);
  for (char& letter : name) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0 && letter != '.' && letter != '-') letter = '_';
  }
  return name;
}

std::optional<Path> view_containing(const Path& path) {
  std::optional<Path> view;
  for (const MountEntry& mount : MountEntry::all()) {
    if (mount.type == protocol::view_type && is_within(path, mount.point)) view = mount.point;
  }
  return view;
}

bool has_view_at(pid_t process, const Path& path) {
  return has_mount_of_type(process, path, protocol::view_type);
}

bool has_mount_at(pid_t process, const Path& path) { return has_mount_of_type(process, path, ""); }

std::optional<Path> view_below(const Path& path) {
  for (const MountEntry& mount : MountEntry::all()) {
    if (mount.type == protocol::view_type && is_within(mount.point, path)) return mount.point;
  }
  return std::nullopt;
}

unsigned long mount_flags_of(const Path& path) {
  struct statvfs status {};
  if (::statvfs(path.c_str(), &status) != 0) throw IoError(errno, "look at", path.native());
  return status.f_flag;
}

}  // namespace canny
