#include "txn/commit/location.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <boost/filesystem/operations.hpp>

#include "txn/base/names.hpp"
#include "txn/report.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

// Nothing if the path leads nowhere.
std::optional<Attributes> attributes_at(const Site& site, const Path& path, Freshness freshness) {
  try {
    return Inode(*site.target().storage, AT_FDCWD, path.native()).find(freshness);
  } catch (const IoError& error) {
    if (is_transient(error) && !is_gone(error)) throw;
    return std::nullopt;
  }
}

// The kernel follows a rename on this node. It marks the path as deleted if another client made the change.
Path path_of_descriptor(const Directory& directory) {
  boost::system::error_code unknown;
  return boost::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", directory.fd()), unknown);
}

}  // namespace

void require_in_place(const Site& site, std::string_view transaction) {
  const Path& path = site.target().path;
  persist(site.target(), [&] {
    // On NFS this makes the client doubt the name that it has cached for the target.
    if (path.has_relative_path()) attributes_at(site, path.parent_path(), Freshness::fresh);
    const std::optional<Attributes> there = attributes_at(site, path, Freshness::cached_only);
    const Attributes opened = site.root().at("").stat(Freshness::cached_only);
    if (there && there->device == opened.device && there->inode == opened.inode) return;
    const Path known_as = path_of_descriptor(site.root());
    if (there && known_as == path) return;  // The job's own view covers it.
    const auto holds_manifest = [&](const Path& directory) {
      return directory.is_absolute() &&
             attributes_at(site, directory / manifest_directory_name(transaction), Freshness::fresh);
    };
    // An automounter may have mounted the same file system again.
    if (!holds_manifest(path)) throw TargetMoved(path, holds_manifest(known_as) ? known_as : Path());
  });
}

bool is_target_deleted(const Site& site) {
  std::optional<Attributes> root;
  persist(site.target(), [&] { unless_gone([&] { root = site.root().at("").find(Freshness::fresh); }); });
  return !root || root->links == 0;
}

}  // namespace canny
