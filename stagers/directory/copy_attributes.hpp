// Gives a copy in the job's directory the attributes of its original, as far as this user can.
#pragma once

#include "stagers/directory/location.hpp"
#include "stagers/directory/seed_listing.hpp"

namespace canny::directory {

enum class Likeness {
  same,
  fewer_xattrs,
  other_group,
  other_owner,
};

// `xattrs` are the original's. `inherits_acl` says that the copy may have ACLs from the job's directory.
// Throws SeedRefusal if new entries would not inherit what they do on the target, or if a copy or the output
// could be open to more people than after a direct run.
Likeness copy_attributes(const ListedEntry& original, const Xattrs& xattrs, const MetadataHandle& copy,
                         Place place, bool inherits_acl);

}  // namespace canny::directory
