// Gets credentials from the program that a profile names as its `credential_process`.
#pragma once

#include "txn/base/basics.hpp"
#include "txn/s3/client/configuration.hpp"
#include "txn/s3/client/credentials.hpp"

namespace canny::s3 {

// Runs the command without a shell or a terminal, and kills it after `timeout`. Any thread may call this.
// Throws a usage Error that quotes neither the command nor its output, since both may contain secrets.
Credentials run_credential_process(const Setting& command, Duration timeout);

}  // namespace canny::s3
