// Reads what a commit has published, for `canny verify`. ObjectStore gives the contracts.
#pragma once

#include "txn/base/object_url.hpp"
#include "txn/checksum/read_checksums.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/s3/client/bucket.hpp"

namespace canny::s3 {

std::vector<FileChecksum> read_object_checksums(Bucket& bucket, const ObjectUrl& url, OpenTarget& target,
                                                const std::vector<std::string>& paths);

PublishedObjects find_published_objects(Bucket& bucket, const ObjectUrl& url, OpenTarget& target,
                                        std::string_view id);

}  // namespace canny::s3
