#include "cli/capture/mounts.hpp"

#include "cli/driver/target.hpp"
#include "cli/records/mounts.hpp"
#include "spank-plugin/protocol.hpp"

namespace canny {

std::optional<Path> view_around(const Path& path) {
  std::optional<Path> view;
  for (const Mount& mount : Mount::all()) {
    if (mount.type == spank::view_type && is_within(path, mount.point)) view = mount.point;
  }
  return view;
}

std::optional<Path> view_below(const Path& path) {
  for (const Mount& mount : Mount::all()) {
    if (mount.type == spank::view_type && is_within(mount.point, path)) return mount.point;
  }
  return std::nullopt;
}

}  // namespace canny
