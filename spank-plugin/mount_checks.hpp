// The checks with which the mounter decides what a user may cover, and what they may show as an input. Each
// returns 0 or an errno. doc/security.md gives the reason for each rule.
#pragma once

#include <sys/vfs.h>

#include "txn/base/descriptor.hpp"

namespace canny::spank {

// Checks that the user may mount over the directory. The caller must have the user's real and effective ids.
int check_permission_to_cover(int directory, struct statfs& file_system);

enum class InputSide { source, place };

// Opens the directory or regular file that has this name in `directory`, and checks that the user may have it
// as that side of an input's bind. The caller must have the user's real uid, and root's effective uid.
int open_for_input(int directory, const char* name, InputSide side, Descriptor& entry);

// Checks the mount that has the source of an input. Returns EXDEV if something is mounted below the source.
int check_mounts_of_input(int source);

}  // namespace canny::spank
