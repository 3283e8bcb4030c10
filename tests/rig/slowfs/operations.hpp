#pragma once

#include <fuse.h>

#include "tests/rig/slowfs/server.hpp"

namespace slowfs {

// Mirrors the working directory. The file system's private data must be the Server.
fuse_operations operations(const Settings& settings);

}  // namespace slowfs
