// What the user database says.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "txn/base/basics.hpp"

namespace canny {

// The number, if there is no name.
std::string user_name(uint32_t uid);

// $HOME, or the database's where that is unset, as it is under `sbatch --export=NONE`.
std::optional<Path> home_directory();

}  // namespace canny
