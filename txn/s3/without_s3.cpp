// Takes the place of this whole folder if canny is built without S3.
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/s3/configured_endpoint.hpp"
#include "txn/s3/target.hpp"

namespace canny {

void use_object_store(TargetOptions& options) {
  throw Error(ErrorKind::usage,
              "cannot use " + escape(options.path.native()) + ": this canny was built without S3",
              "build it with -DCANNY_S3=ON");
}

const std::string& configured_endpoint() {
  static const std::string none;
  return none;
}

}  // namespace canny
