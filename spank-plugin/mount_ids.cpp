#include "spank-plugin/mount_ids.hpp"

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>
#include <vector>

namespace canny::spank {
namespace {

struct Mount {
  int id = no_mount;
  int parent = no_mount;
  std::string point;
};

// The oldest mount comes first. The kernel escapes all white space in paths but \r, \v and \f, so the fields
// are split at spaces alone.
std::vector<Mount> read_mounts() {
  std::vector<Mount> mounts;
  std::ifstream table("/proc/self/mountinfo");
  for (Mount mount; table >> mount.id >> mount.parent >> std::ws; mounts.push_back(mount)) {
    // The device and the source come before the mount point.
    for (int field = 0; field < 3; ++field) std::getline(table, mount.point, ' ');
    table.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return mounts;
}

}  // namespace

int mount_id_of(int descriptor) {
  std::ifstream info("/proc/self/fdinfo/" + std::to_string(descriptor));
  int id = no_mount;
  for (std::string word; info >> word;) {
    if (word == "mnt_id:" && info >> id) return id;
  }
  return no_mount;
}

int latest_mount_in(int parent) {
  int latest = no_mount;
  for (const Mount& mount : read_mounts()) {
    if (mount.parent == parent) latest = mount.id;
  }
  return latest;
}

bool is_topmost_mount(int id) {
  const std::vector<Mount> mounts = read_mounts();
  const auto own = std::ranges::find(mounts, id, &Mount::id);
  return own != mounts.end() && std::ranges::none_of(mounts, [&](const Mount& other) {
           return other.parent == id && other.point == own->point;
         });
}

}  // namespace canny::spank
