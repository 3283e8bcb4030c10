#include "job/inputs/input_binds.hpp"

#include <algorithm>

#include "job/capture/mount_table.hpp"
#include "job/process/proc_ids.hpp"
#include "txn/base/escape.hpp"

namespace canny {

std::vector<const Input*> InputBinds::displaced(pid_t namespace_holder) const {
  std::vector<const Input*> inputs;
  if (places_.empty()) return inputs;
  const std::vector<MountEntry> mounts = MountEntry::all(std::to_string(pid_in_proc(namespace_holder)));
  // An empty table means that the table could not be read, which proves nothing.
  for (size_t index = 0; index < places_.size() && !mounts.empty(); ++index) {
    if (std::ranges::count(mounts, places_[index], &MountEntry::point) == 0)
      inputs.push_back(&sources_[index].input);
  }
  return inputs;
}

std::string describe_displaced(const Input& input) {
  return "the input " + escape(input.place.native()) +
         " did not stay in its place, because it or a directory above it was renamed or replaced";
}

}  // namespace canny
