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
  // Returns at most this many bytes from the end. It works until the rollback, and may throw an Error.
  std::function<std::string(uint64_t count)> read_end;
};

// Neither function may call the transaction, or read a file.
struct WrittenVisitor {
  OutputVisitor output;                   // This gets each changed path.
  std::function<void(WrittenFile)> file;  // This also gets each regular file whose bytes the job has changed.
  size_t max_outputs = 0;                 // Once `output` has got this many paths, it need not get more.
};

}  // namespace canny
