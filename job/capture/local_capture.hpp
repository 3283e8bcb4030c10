// The mounts of --capture=local, which show the local directory at the target's path. They need no FUSE.
#pragma once

#include <memory>

#include "job/capture/capture.hpp"

namespace canny {

// Binds the local directory over the target, in a new mount namespace. If this process may make none, it
// warns, and the job gets the local directory's own path instead.
std::unique_ptr<Capture> capture_locally(const Path& target, const Path& local_directory);

// Returns the bind of capture_locally() without trying it.
std::unique_ptr<Capture> bind_in_namespace(const Path& target, const Path& local_directory);

// Enters the capture in a child process, which then ends.
ChildError try_in_child(const Capture& capture);

// Lets the job find the local directory at its own path in scratch.
std::unique_ptr<Capture> capture_without_mount(const Path& local_directory);

}  // namespace canny
