// Looks up users in the system's user database.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "txn/base/basics.hpp"

namespace canny {

// Returns the user's name, or the uid as a number if the user has no name.
std::string user_name(uint32_t uid);

// Returns $HOME. If that is unset, as under `sbatch --export=NONE`, it returns the directory from the user
// database.
std::optional<Path> home_directory();

// Replaces a leading `~` or `~NAME` with that user's home directory, as a shell does. Returns the path
// unchanged if there is no such user.
std::string expand_tilde(const std::string& path);

}  // namespace canny
