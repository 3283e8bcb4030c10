// The entry point to canny's support for S3. doc/s3-protocol.md describes how a transaction lives in a
// bucket.
#pragma once

#include "txn/api/target_options.hpp"

namespace canny {

// Makes all functions that take these options work on the object store. `options.path` must be the result of
// ObjectUrl::text(). This sends no request and reads no settings. It throws a usage Error if canny was built
// without S3.
void use_object_store(TargetOptions& options);

}  // namespace canny
