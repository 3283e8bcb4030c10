// Finds out which of a commit's keys the bucket has already, and which it cannot take.
#pragma once

#include <vector>

#include "txn/exec/open_target.hpp"
#include "txn/s3/publish/commit_items.hpp"

namespace canny::s3 {

// Sets `exists` or `refusal` where they apply. It lists only the directories that have outputs. In a
// directory with far more objects than outputs, it asks for each key instead.
//
// A file is refused if objects lie below its key, and so is all output below the key of an object. MinIO and
// SeaweedFS would accept both, and then leave one of them out of their listings.
void survey_keys(Bucket& bucket, const ObjectUrl& url, OpenTarget& target, std::vector<CommitItem>& items);

// Refuses the keys with a backslash if the server turns that into a slash, as SeaweedFS does. The probe uses
// keys that start with `hidden_key`.
void refuse_altered_keys(Bucket& bucket, const std::string& hidden_key, const TargetOptions& options,
                         std::vector<CommitItem>& items);

}  // namespace canny::s3
