#include "txn/publish/uncached_reads.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <utility>

#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/exec/retry.hpp"

namespace canny {

// A client may answer even a forced stat from its own cache, as GlusterFS does for one second. An open and a
// sync go to the server, and they fail if the name refers to another file by now.
std::optional<Attributes> fresh_attributes(const Directory& directory, const std::string& name) {
  const std::optional<Attributes> found = directory.at(name).find(Freshness::fresh);
  if (!found || !found->is_file()) return found;
  try {
    const File file = directory.open_file(name, O_RDONLY);
    file.sync();
    return file.metadata().stat(Freshness::fresh);
  } catch (const IoError& error) {
    if (error.code() == ENOENT) throw IoError(ESTALE, "look at", name);
    if (is_transient(error)) throw;
    return found;
  }
}

std::optional<std::vector<std::string>> fresh_listing(const Directory& directory, const Attributes& fresh,
                                                      size_t wanted) {
  if (wanted < SIZE_MAX &&
      fresh.size > tuning::max_listing_base_size + wanted * tuning::max_listing_size_per_name)
    return std::nullopt;
  std::vector<std::string> names;
  try {
    for (DirectoryItem& item : directory.list()) names.push_back(std::move(item.name));
  } catch (const IoError& error) {
    if (error.code() != EACCES) throw;
    return std::nullopt;
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace canny
