// Explains why the view cannot be mounted, and suggests only what can work in the same place.
#pragma once

#include <string>

#include "job/capture/capture.hpp"

namespace canny {

constexpr const char* no_fuse_hint =
    "a view needs FUSE (the package fuse3, and access to /dev/fuse); without it, use --capture=local, or "
    "write to a local directory and publish that with `canny cp --move`";

// `code` is the errno of opening /dev/fuse.
Error no_fuse_device_error(int code);

// Throws if this process's user or group has no id in its user namespace. The kernel then allows neither a
// FUSE mount nor a further user namespace.
void require_mapped_ids();

// Describes the errno of a call that makes a namespace, or mounts.
std::string reason_of(const ChildError& child_error);

// Turns a failure of Capture::enter() into an error for the user. `fusermount_failure` is why fusermount3
// cannot mount either, and is empty if it can.
Error namespace_error(const ChildError& child_error, const std::string& fusermount_failure);

// Says what would let this process make namespaces.
std::string namespace_remedy();

}  // namespace canny
