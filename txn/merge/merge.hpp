// Brings what a part has changed into the coordinator's tree. Files stay where the part staged them; only
// what was written into a file that keeps its inode is copied.
//
// Directories that several parts make are merged, and removals of the same entry agree. Any other shared
// change is a conflict. The earlier one then stands, and the later one's bytes get a name beside it.
#pragma once

#include "txn/merge/staged_import.hpp"

namespace canny {

struct MergeReport {
  std::vector<Problem> conflicts;
  // Entries that have changed behind the view's back, by directory. An empty name stands for the node itself.
  std::set<std::pair<InodeId, std::string>> stale;
};

// `node` names the part's node. After an exception the tree is fit only for a rollback.
void merge_part(const Works& works, const ChangeTree& theirs, BaseVersion base, const std::string& node_name,
                MergeReport& report);

}  // namespace canny
