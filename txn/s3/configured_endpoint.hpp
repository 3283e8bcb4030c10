// Says which S3 server this process would use.
#pragma once

#include <string>

namespace canny {

// Returns the URL of the endpoint, which is printable and has no secret in it. This sends no request, and
// reads the settings only once. The result is empty if they are invalid, or if canny was built without S3.
// Every use of a target in S3 then fails, and says why.
const std::string& configured_endpoint();

}  // namespace canny
