// Reads attributes and listings from the server, also where the client would answer from its cache.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// Returns an entry's attributes as the server has them now, or nothing if the entry does not exist.
std::optional<Attributes> fresh_attributes(const Directory& directory, const std::string& name);

// Returns the sorted names in a directory. Returns nothing if the user may not read the directory.
//
// `wanted` is the number of names that the caller is interested in, and `fresh` holds the directory's current
// attributes. The function also returns nothing if the directory is so large that a stat of each wanted name
// is cheaper. If `wanted` is SIZE_MAX, it lists a directory of any size and ignores `fresh`.
std::optional<std::vector<std::string>> fresh_listing(const Directory& directory, const Attributes& fresh,
                                                      size_t wanted);

}  // namespace canny
