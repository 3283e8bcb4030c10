// Merges the changes of one part into the step coordinator's tree. Files stay where the part staged them.
// Only the bytes of a patch, which changes a file in place, are copied.
//
// If several parts create the same directory, the directories are merged. Several parts may also remove the
// same entry. Any other change to the same entry is a conflict. The change that was merged first then stays,
// and the later version of a file gets a name such as `result.conflict-node7`.
//
// Throughout this folder, "ours" is the coordinator's tree or an inode of it, and "theirs" is the tree that
// was decoded from a snapshot.
#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/base/basics.hpp"
#include "txn/merge/base_snapshot.hpp"
#include "txn/tree/tree_lock.hpp"

namespace canny {

class ManifestWriter;
struct TreeContext;

struct MergeReport {
  std::vector<Problem> conflicts;
  // The merge has changed these entries, so the view must drop them from the kernel's cache. Each is a
  // directory and a name in it. With an empty name, the pair stands for the inode itself.
  std::set<std::pair<InodeId, std::string>> stale;
};

// Merges `theirs` into the tree of `context`, and adds to `report`. `node_name` is the node that wrote the
// part. The caller must not hold the tree's lock. After an exception, the caller can only roll back.
void merge_tree(TreeContext& context, ManifestWriter& manifest_writer, const ChangeTree& theirs,
                BaseVersion base, const std::string& node_name, MergeReport& report) EXCLUDES(tree_mutex);

}  // namespace canny
