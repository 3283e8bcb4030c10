#include "txn/publish/target_location.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <boost/filesystem/operations.hpp>
#include <optional>

#include "txn/api/report.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/attributes.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/exec/retry.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

// Returns nothing if the path does not exist or cannot be resolved.
std::optional<Attributes> attributes_at(const OpenTarget& target, const Path& path, Freshness freshness) {
  try {
    return MetadataHandle(Storage::or_real(target.options().storage), AT_FDCWD, path.native())
        .find(freshness);
  } catch (const IoError& error) {
    if (is_transient(error) && !is_gone(error)) throw;
    return std::nullopt;
  }
}

// The kernel updates this path when the directory is renamed on this node. If another client made the change,
// the kernel marks the path as deleted.
Path path_of_descriptor(const Directory& directory) {
  boost::system::error_code unknown;
  return boost::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", directory.fd()), unknown);
}

}  // namespace

void require_target_not_moved(const OpenTarget& target, std::string_view transaction) {
  if (target.object_store() != nullptr) return;
  const Path& path = target.options().path;
  retry_transient(target.options(), [&] {
    // On NFS, this stat makes the client revalidate the name that it has cached for the target.
    if (path.has_relative_path()) attributes_at(target, path.parent_path(), Freshness::fresh);
    const std::optional<Attributes> at_path = attributes_at(target, path, Freshness::cached_only);
    const Attributes opened = target.root().at("").stat(Freshness::cached_only);
    if (at_path && at_path->device == opened.device && at_path->inode_number == opened.inode_number) return;
    const Path known_as = path_of_descriptor(target.root());
    if (at_path && known_as == path) return;  // The job's own view is mounted over the target.
    const auto holds_manifest = [&](const Path& directory) {
      return directory.is_absolute() &&
             attributes_at(target, directory / manifest_directory_name(transaction), Freshness::fresh);
    };
    // An automounter may have mounted the same file system again.
    if (!holds_manifest(path)) throw TargetMoved(path, holds_manifest(known_as) ? known_as : Path());
  });
}

TargetIdentity identity_of(const OpenTarget& target) {
  TargetIdentity identity{target.options().path.native()};
  retry_transient(target.options(),
                  [&] { identity.inode_number = target.root().at("").stat(Freshness::fresh).inode_number; });
  struct statx status {};
  const activity::WatchedCall watched;
  if (::statx(target.root().fd(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BTIME, &status) == 0 &&
      (status.stx_mask & STATX_BTIME) != 0)
    identity.born = {status.stx_btime.tv_sec, status.stx_btime.tv_nsec};
  return identity;
}

// Some clients of a file system report a birth time, and others do not.
bool is_same_directory(const TargetIdentity& one, const TargetIdentity& other) {
  return one.inode_number == other.inode_number &&
         (one.born == other.born || one.born == Timestamp{} || other.born == Timestamp{});
}

bool is_target_deleted(const OpenTarget& target) {
  std::optional<Attributes> root;
  retry_transient(target.options(),
                  [&] { ignore_missing([&] { root = target.root().at("").find(Freshness::fresh); }); });
  return !root || root->links == 0;
}

}  // namespace canny
