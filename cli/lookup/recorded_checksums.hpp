// Reads the checksums that a transaction has recorded, for `canny verify` and `canny show --sums`.
#pragma once

#include <string>
#include <vector>

#include "cli/lookup/lookup.hpp"

namespace canny {

// Returns the regular files that the transaction has published, sorted by path. Some of them may lack a
// checksum. Throws a usage Error if the transaction has not ended, has published nothing, or has files but no
// checksums.
std::vector<Output> published_files(const FoundTransaction& found);

// Prints the lines that `sha256sum -c` accepts in the first target. Returns the exit status, which is not 0
// if a file has no checksum.
int print_checksums(const FoundTransaction& found, OutputFormat format);

struct RecordedFiles {
  std::string id;
  std::vector<Path> targets;
  std::vector<Output> files;
  uint64_t unnamed = 0;  // The transaction had this many further files, whose objects are not to be found.
};

// Returns the published files of the transaction that the user names. If its target is in S3 and the user has
// no receipt of its end, they come from the metadata of the objects.
RecordedFiles find_recorded_files(const Invocation& invocation, const std::string& name);

}  // namespace canny
