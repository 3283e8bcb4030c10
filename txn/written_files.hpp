// Shows what a job has written, shipped or not, so that its front end can keep some evidence before a
// rollback.
#pragma once

#include <functional>
#include <string>

#include "txn/api/report.hpp"
#include "txn/base/basics.hpp"

namespace canny {

struct WrittenFile {
  std::string path;
  uint64_t size = 0;
  Timestamp modified;
  // Returns the bytes from this offset to the end. It works until the rollback, and may throw an Error.
  std::function<std::string(uint64_t offset)> read_from;
};

// Neither function may call the transaction, or read a file.
struct WrittenVisitor {
  OutputVisitor output;                   // This gets each changed path.
  std::function<void(WrittenFile)> file;  // This also gets each regular file whose bytes the job has changed.
};

}  // namespace canny
