#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/storage/storage.hpp"

namespace canny {

// Reading of directories outside a transaction. The path is for messages.

// In byte order, without `.` and `..`.
std::vector<std::string> names_in(const Descriptor& directory, std::string_view path);

// Of the descriptor itself if the name is empty. Neither call follows a symlink.
Attributes attributes_of(const Descriptor& directory, const std::string& name, std::string_view path,
                         Freshness freshness = Freshness::cached);
std::string link_text_of(const Descriptor& directory, const std::string& name, std::string_view path);

}  // namespace canny
