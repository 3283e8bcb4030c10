// Makes the local copies of --stage-in, with the stagers of `canny cp` and `canny extract`.
#pragma once

#include <vector>

#include "job/api/front_end.hpp"
#include "job/api/input.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// The copies are in a scratch directory of their own, so they can serve every attempt of a job. It has the
// layout and the lock of a transaction's, so a sweep frees it if this process is killed.
class StagedCopies : Immovable {
 public:
  // Copies or unpacks each staged input. `job` gives the scratch directory, its limit and the cancel flag.
  // Throws Cancelled, or an Error if a source cannot be read or scratch is too small. Nothing is left then.
  StagedCopies(const std::vector<Input>& inputs, const TransactionOptions& job, const JobFrontEnd& front_end);

  // Returns the copy of the input that has this index.
  [[nodiscard]] Path path_of(size_t index) const;

 private:
  class ScratchDirectory : Immovable {
   public:
    explicit ScratchDirectory(const Path& parent);
    // Deletes the directory with all copies.
    ~ScratchDirectory();
    [[nodiscard]] Path copies() const;

   private:
    const Path path_;
    Descriptor directory_;
  };

  const ScratchDirectory scratch_;
};

}  // namespace canny
