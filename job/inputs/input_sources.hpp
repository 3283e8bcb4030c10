// Prepares what a job's inputs show on this node, once for all attempts of the job.
#pragma once

#include <optional>
#include <vector>

#include "job/api/front_end.hpp"
#include "job/api/input.hpp"
#include "job/inputs/staged_copies.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

struct InputSource {
  const Input& input;
  Path path;  // This is the original, or its staged copy.
  // Under the plugin a capture covers the path for this process too. So the directory above it is kept open.
  Descriptor parent;
};

class InputSources : Immovable {
 public:
  enum class Binder { own_namespace, mounter };

  // Stages in, and throws as StagedCopies does. It first checks that this process can make the namespace for
  // the binds, if it has to. Call it before a capture covers a target. `inputs` must outlive this object.
  InputSources(const std::vector<Input>& inputs, const TransactionOptions& job, const JobFrontEnd& front_end,
               Binder binder);

  [[nodiscard]] const std::vector<InputSource>& all() const { return sources_; }

 private:
  std::optional<StagedCopies> copies_;
  std::vector<InputSource> sources_;
};

}  // namespace canny
