#include "spank-plugin/mount_ids.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace canny::spank {
namespace {

struct Mount {
  int id = no_mount;
  int parent = no_mount;
  std::string point;
  std::string rest;  // The mount's options come first, and the file system's options last.
};

// The oldest mount comes first. The kernel escapes all white space in paths but \r, \v and \f, so the fields
// are split at spaces alone.
std::vector<Mount> read_mounts() {
  std::vector<Mount> mounts;
  std::ifstream table("/proc/self/mountinfo");
  for (Mount mount; table >> mount.id >> mount.parent >> std::ws; mounts.push_back(mount)) {
    // The device and the source come before the mount point.
    for (int field = 0; field < 3; ++field) std::getline(table, mount.point, ' ');
    std::getline(table, mount.rest);
  }
  return mounts;
}

// Writes a path as the kernel does in the table.
std::string escaped(const std::string& path) {
  std::string text;
  for (const char letter : path) {
    switch (letter) {
      case ' ': text += "\\040"; break;
      case '\t': text += "\\011"; break;
      case '\n': text += "\\012"; break;
      case '\\': text += "\\134"; break;
      default: text += letter;
    }
  }
  return text;
}

}  // namespace

std::string proc_path_of(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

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

bool is_in_this_namespace(int id) { return std::ranges::count(read_mounts(), id, &Mount::id) > 0; }

// A user chooses the subtype and the source of a FUSE mount. But the kernel escapes the spaces in both, and
// writes the last field itself.
bool is_users_fuse_mount(int id) {
  const std::vector<Mount> mounts = read_mounts();
  const auto own = std::ranges::find(mounts, id, &Mount::id);
  if (own == mounts.end()) return true;
  const std::string& rest = own->rest;
  return rest.find(" - fuse") != std::string::npos &&
         rest.find(",user_id=0,", rest.rfind(' ')) == std::string::npos;
}

bool may_have_mount_below(int descriptor) {
  std::error_code error;
  const std::filesystem::path path = std::filesystem::read_symlink(proc_path_of(descriptor), error);
  const int id = mount_id_of(descriptor);
  const std::vector<Mount> mounts = read_mounts();
  if (error || !path.is_absolute() || std::ranges::count(mounts, id, &Mount::id) == 0) return true;
  const std::string start = escaped(path / "");
  return std::ranges::any_of(mounts, [&](const Mount& other) {
    return other.parent == id && (other.point + '/').starts_with(start);
  });
}

}  // namespace canny::spank
