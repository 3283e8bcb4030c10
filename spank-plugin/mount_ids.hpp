// Tells the mounter which mounts lie on which. An id is the kernel's number of a mount in this process's
// namespace. These functions resolve no path but their own in /proc.
#pragma once

#include <string>

namespace canny::spank {

constexpr int no_mount = -1;

// Returns the path in /proc that leads to the open file.
std::string proc_path_of(int descriptor);

// Returns the id of the mount that contains the open file, or no_mount.
int mount_id_of(int descriptor);

// Returns the id of the latest mount that was attached to some directory of this mount, or no_mount.
int latest_mount_in(int parent);

// Returns true if the mount exists, and nothing is mounted on its root.
bool is_topmost_mount(int id);

// Returns false for a mount in another namespace, and for one that is attached nowhere.
bool is_in_this_namespace(int id);

// Returns true if the mount is a FUSE mount that a user made, or if that cannot be told.
bool is_users_fuse_mount(int id);

// Returns true if something is mounted on the open file or below it, or if that cannot be told.
bool may_have_mount_below(int descriptor);

}  // namespace canny::spank
