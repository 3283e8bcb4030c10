// Computes the checksums of files by reading them from the target, past the client's cache.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "txn/api/target_options.hpp"
#include "txn/base/error.hpp"
#include "txn/exec/open_target.hpp"

namespace canny {

struct FileChecksum {
  enum class Result : uint8_t { read, missing, not_a_file, failed };

  Result result = Result::failed;
  std::string sha256;  // This is set if the result is `read`.
  std::string error;   // This printable text is set if the result is `failed`.
};

struct ReadChecksumsOptions {
  // If the mode of one of the user's own files forbids reading, the mode is changed for a moment.
  bool may_change_mode = false;
  // Any thread calls this between reads. It may throw an Error to make the current file fail.
  std::function<void()> before_read = [] {};
};

// Reads the files in parallel, and returns one result for each path. The paths are relative to `top`, and
// should be sorted. No symlink is followed.
std::vector<FileChecksum> read_checksums(OpenTarget& target, const DirectoryRef& top,
                                         const std::vector<std::string>& paths,
                                         const ReadChecksumsOptions& options);

// Returns the options for the reads of a transaction. A checksum matters less than the output, so these reads
// end after a short time if the process is interrupted or is about to be killed.
ReadChecksumsOptions options_for_reading_back(const TargetOptions& target);

}  // namespace canny
