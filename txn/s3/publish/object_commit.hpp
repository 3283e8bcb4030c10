// The commit protocol for a bucket, which doc/s3-protocol.md describes. ObjectStore gives the contracts.
#pragma once

#include "txn/publish/branch.hpp"
#include "txn/s3/publish/early_uploads.hpp"
#include "txn/s3/staging/staging_area.hpp"

namespace canny::s3 {

struct CommitContext {
  Bucket& bucket;
  const ObjectUrl& url;
  StagingArea& area;
  OpenTarget& target;
  Manifest& manifest;
  EarlyUploads* early;  // This is null unless this process has begun some. They must be stopped.
};

// The manifest must be `ready`.
CommitReport commit_objects(const CommitContext& context, Plan changes, OnConflict on_conflict);
// The manifest must be `attaching` or `done`, and `logged` is its plan.
CommitReport finish_committing_objects(const CommitContext& context, const Plan& logged,
                                       OnConflict on_conflict);

}  // namespace canny::s3
