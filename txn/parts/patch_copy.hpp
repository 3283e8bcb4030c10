#pragma once

#include "txn/tree/model.hpp"

namespace canny {

// Makes the changes to `ours` that a part made to `theirs`, the same file, with the bytes that it staged in
// `data`. It goes through the workspace, as the job's own writes do.
void copy_patch(Model& model, TreeLock& lock, const Node& theirs, const Node& data, const Node& ours);

}  // namespace canny
