// Functions that list, stat and read links outside a transaction, such as in the sources of a copy. Each
// throws IoError on failure, and uses its `path` argument only for the error message.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/storage/storage.hpp"

namespace canny {

// Returns the names in the directory in byte order, without `.` and `..`.
std::vector<std::string> list_names(const Descriptor& directory, std::string_view path);

// Returns the attributes of `name` in the directory, and does not follow a symlink. If `name` is empty, it
// returns the attributes of the file that the descriptor itself refers to.
Attributes stat_at(const Descriptor& directory, const std::string& name, std::string_view path,
                   Freshness freshness = Freshness::cached);

// Returns the text of the symlink `name` in the directory. An empty `name` means the descriptor itself.
std::string read_link_at(const Descriptor& directory, const std::string& name, std::string_view path);

}  // namespace canny
