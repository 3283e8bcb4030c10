// Lists all transactions in one target or in many.
#pragma once

#include <vector>

#include "cli/lookup/lookup.hpp"
#include "cli/settings/settings.hpp"

namespace canny {

struct TransactionListing {
  // Each of these is still on its target. They are sorted by target, and then oldest first.
  std::vector<FoundTransaction> found;
  // This process is inside a job that covers these targets, or cannot read their bucket. A warning has been
  // printed.
  std::vector<Path> unseen;
  // This is not 0 if a target from the index could not be read. A warning has been printed.
  int exit_status = 0;
};

// Only the subdirectories that the index knows as targets are searched.
enum class ListingScope { directory_only, with_subdirectories };

TransactionListing list_directory(const Settings& settings, const Path& directory, ListingScope scope);

// Lists the transactions in the working directory and in all targets that the index names.
TransactionListing list_everywhere(const Settings& settings);

}  // namespace canny
