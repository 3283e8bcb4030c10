// Remembers which refused outputs a conflict has reported. Only those may be left out later, so that no
// output is deleted before the user has had a chance to export it.
#pragma once

#include <vector>

#include "txn/api/report.hpp"
#include "txn/storage/handle.hpp"

namespace canny::s3 {

// Returns true if each of these paths has been noted before. The caller must own the manifest.
bool have_been_reported(const Directory& manifest_directory, const std::vector<Problem>& refused);

// Adds the paths to the file `refused` in the manifest's directory, and syncs it.
void note_as_reported(const Directory& manifest_directory, const std::vector<Problem>& refused);

}  // namespace canny::s3
