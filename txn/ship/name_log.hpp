// Writes the name log, which shows other processes the renames, removals, hard links and new modes of a
// running job. The manifest gets those only when the job's output is complete. Only `cat`, `diff` and
// `export` read the log, so no commit, rollback or recovery depends on it.
#pragma once

#include <functional>
#include <string>

#include "txn/format/manifest.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

// Only one thread may use it.
class NameLog : Immovable {
 public:
  using RecordVisitor = std::function<void(OutputRecord, const Dentry&)>;
  // This visits the record of each changed name. It is called with the tree lock.
  using RecordSource = std::function<void(const RecordVisitor&)>;

  NameLog(ChangeTree& tree, Manifest& manifest) : tree_(tree), manifest_(manifest) {}

  // Replaces the log if it is outdated. Does nothing if the last search of the tree was too recent.
  void update(bool has_progressed, const RecordSource& source) EXCLUDES(tree_mutex);

 private:
  ChangeTree& tree_;
  Manifest& manifest_;
  std::string records_;  // The log has these now.
  uint64_t change_count_ = 0;
  bool may_be_outdated_ = false;
  Clock::time_point next_search_;
};

}  // namespace canny
