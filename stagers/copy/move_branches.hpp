// Makes the removal of the sources a part of the transaction, when `canny cp --move` moves them to another
// file system. Each file system with sources is then a further target.
#pragma once

#include <vector>

#include "stagers/copy/plan.hpp"
#include "stagers/copy/source.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

enum class SourceScope { other_file_systems, all };

// Returns the targets that hold the sources, or only those on other file systems than the destination's.
std::vector<Path> source_targets(const CopyPlan& plan, SourceScope scope);

// Records in the workspace of one such target the removal of the sources there. It leaves out each entry that
// has changed or cannot be removed, with the directories above it. remove_sources() reports those later.
void add_source_removals(const SourceTree& sources, const Path& target, Workspace& workspace);

}  // namespace canny
