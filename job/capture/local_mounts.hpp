// Finds the local directories of the jobs with --capture=local that this process is part of.
#pragma once

#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// Returns the path at which this process sees each of them. That is the job's target, or the directory's own
// path if the job has no namespace. This sends no request to any file system, so it cannot hang on one.
std::vector<Path> enclosing_local_directories();

// Returns the values of $CANNY_OUT, $CANNY_OUT_2 and so on.
std::vector<Path> inherited_out_directories();

}  // namespace canny
