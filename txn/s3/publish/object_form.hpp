// The rules by which a file becomes an object: its key and its metadata. They follow rclone wherever rclone
// has a rule, so that it restores the files. doc/s3.md states them for users.
#pragma once

#include <optional>
#include <string>

#include "txn/base/attributes.hpp"
#include "txn/base/object_url.hpp"
#include "txn/s3/client/bucket.hpp"

namespace canny::s3 {

// These are canny's own names in an object's metadata.
constexpr const char* id_metadata = "canny-id";
constexpr const char* checksum_metadata = "canny-sha256";
constexpr const char* file_count_metadata = "canny-files";

// Returns the key for an output of this type. `path` is relative to the target. The key of a directory ends
// in a slash.
std::string object_key(const ObjectUrl& url, std::string_view path, uint32_t type);

// Returns why no server could hold this output, as the reason of a Problem. Returns nothing if one can.
std::optional<std::string> reason_to_refuse(const std::string& key, uint32_t type, uint64_t size);

// Returns the mode, the time and the transaction's id.
Metadata object_metadata(const Attributes& attributes, const std::string& transaction);

// Returns the value of one name, or an empty string.
std::string metadata_value(const ObjectInfo& object, const char* name);

}  // namespace canny::s3
