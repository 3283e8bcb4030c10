// Resolves and compares the paths that users give. These paths need not exist.
#pragma once

#include <string_view>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// Returns the absolute form of the path, with no ".", no ".." and no symlinks. Components that do not exist
// are kept as they are. Throws if the path is empty or a URL, or if a symlink in it cannot be followed.
Path resolve(const Path& path);

// Does the same for the path of a target, which may also be `s3://BUCKET/PREFIX`. Such a URL is returned as
// ObjectUrl::text(). It can be joined and compared like any path, but must never reach a system call.
Path resolve_target(const Path& path);

// Throws a usage Error if the text begins as a URL does, with `SCHEME://` or with a mistyped `s3://`.
// Otherwise canny would take it for a relative path, and might create a directory called `s3:`.
void require_local_path(std::string_view path);

// Returns true if `path` is `directory` or lies below it. Both paths must already be resolved.
bool is_within(const Path& path, const Path& directory);
bool is_within_any(const Path& path, const std::vector<Path>& directories);

}  // namespace canny
