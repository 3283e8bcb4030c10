// Copies the entries of a listing into the job's directory, in parallel.
//
// Each copy gets the original's bytes, holes, links, mtime, mode, group and extended attributes. A copy of
// another user's entry belongs to this user, so its owner gets only the permissions that this user has on the
// original.
#pragma once

#include <memory>
#include <vector>

#include "stagers/directory/location.hpp"
#include "stagers/directory/seed_listing.hpp"
#include "stagers/directory/seeded_entry.hpp"

namespace canny::directory {

struct CopiedEntry {
  // These are the copy's attributes. The mode is 0 if there is no copy, for example because the original has
  // disappeared.
  Attributes attributes;
  // Only the first name of a copied entry has this.
  std::unique_ptr<SeededEntry> seeded;
};

// Returns one element for each entry of the listing, and corrects the ids there. In a shared directory, other
// nodes can read the copies on return. Throws SeedRefusal, Cancelled or IoError.
std::vector<CopiedEntry> copy_seed(Workspace& workspace, OpenTarget& target, SeedListing& listing,
                                   const DirectoryRef& directory, Place place, SeedProgress& progress);

}  // namespace canny::directory
