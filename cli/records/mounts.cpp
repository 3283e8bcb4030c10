#include "cli/records/mounts.hpp"

#include <mntent.h>

#include <cctype>
#include <memory>
#include <vector>

#include "cli/driver/target.hpp"

namespace canny {

Mount Mount::under(const Path& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> table(::setmntent("/proc/self/mounts", "re"), ::endmntent);
  Mount mount{"unknown", "unknown"};
  mntent entry{};
  std::vector<char> buffer(16 * kib);
  size_t longest = 0;
  while (table &&
         ::getmntent_r(table.get(), &entry, buffer.data(), static_cast<int>(buffer.size())) != nullptr) {
    const Path directory(entry.mnt_dir);
    if (directory.size() < longest || !is_within(path, directory)) continue;
    longest = directory.size();
    mount = {entry.mnt_type, entry.mnt_fsname};
  }
  return mount;
}

std::string Mount::key() const {
  std::string name = (type + "-" + source).substr(0, 200);
  for (char& letter : name) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0 && letter != '.' && letter != '-') letter = '_';
  }
  return name;
}

}  // namespace canny
