// What other nodes have staged and the manifest does not yet know of.
#pragma once

#include "txn/format/manifest.hpp"

namespace canny {

// Adds the directories, and on request the outputs, of the parts that have not been merged and of a stage
// that has not been gathered. With them a rollback finds every slot from the target alone.
void add_other_nodes(OpenTarget& target, std::string_view transaction, WithOutputs with_outputs,
                     ManifestContents& contents);

}  // namespace canny
