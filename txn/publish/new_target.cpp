#include "txn/publish/new_target.hpp"

#include <sys/stat.h>

#include <cerrno>
#include <optional>
#include <string>
#include <vector>

#include "txn/base/acl.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

uint32_t make_target(const TargetOptions& target, uint32_t umask) {
  std::vector<std::string> missing;
  std::optional<Directory> directory;
  for (Path path = target.path; !directory; path = path.parent_path()) {
    try {
      retry_transient(target, [&] { directory = Directory::open(Storage::or_real(target.storage), path); });
    } catch (const IoError& error) {
      if (error.code() != ENOENT || !path.has_relative_path()) throw;
      missing.insert(missing.begin(), path.filename().native());
    }
  }
  for (const std::string& name : missing) {
    try {
      retry_transient(target, [&] {
        if (!run_with_umask(umask, [&] { directory->make_directory(name, ACCESSPERMS); })) {
          const bool has_default_acl = directory->metadata().xattr(acl::default_key).has_value();
          directory->make_directory(name, ACCESSPERMS & ~(has_default_acl ? 0 : umask));
        }
        directory->sync();
        directory = directory->open_directory(name);
      });
    } catch (const IoError& error) {
      throw error.restated("create", target.path.native());
    }
  }
  return static_cast<uint32_t>(missing.size());
}

void remove_created_directories(const OpenTarget& target, uint32_t levels) {
  try {
    Path path = target.options().path;
    std::optional<Directory> parent;
    for (; levels > 0 && path.has_relative_path(); --levels, path = path.parent_path()) {
      parent = (parent ? *parent : target.root()).open_directory("..");
      parent->remove_directory(path.filename().native());
    }
  } catch (const IoError& error) {
    log::debug("{}", error.what());  // Other processes may have put entries in the directory.
  }
}

}  // namespace canny
