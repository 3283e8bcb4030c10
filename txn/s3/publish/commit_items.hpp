// Lists the objects that a commit publishes, from its plan and its staged tree.
#pragma once

#include <string>
#include <vector>

#include "txn/format/plan.hpp"
#include "txn/s3/staging/staging_area.hpp"

namespace canny::s3 {

// This is a file, a symlink or an empty directory. No other directory needs an object.
struct CommitItem {
  std::string path;  // This is relative to the target.
  std::string key;
  EntryIndex entry = 0;  // This is the index in the plan.
  std::string slot;
  NodeId node = 0;  // This is 0 if the staged entry is lost.
  uint32_t type = 0;
  bool is_hard_link = false;
  bool is_closed_last = false;
  bool exists = false;        // The bucket had the key when the commit looked.
  bool is_published = false;  // An earlier attempt is known to have published the item.
  std::string refusal;        // Unless this is empty, it says why the item cannot be published.
  std::string sha256;
};

// Returns the items, sorted by key. An item gets a refusal if S3 cannot hold it.
std::vector<CommitItem> list_commit_items(StagingArea& area, const ObjectUrl& url, const Plan& plan);

// Tells the user about each rule by which an output is not simply an object of the same name.
void warn_of_applied_rules(const std::vector<CommitItem>& items);

}  // namespace canny::s3
