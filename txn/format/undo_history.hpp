// What a transaction's undone commits have done to the times of old files. With it, the check tells canny's
// own changes from other people's.
#pragma once

#include <map>
#include <vector>

#include "txn/format/plan.hpp"

namespace canny {

class UndoHistory {
 public:
  // A plan has been logged, so publishing may have begun.
  void note_plan();
  // The latest plan has been undone.
  void note_undo(const std::vector<TimeChange>& changes);

  // False if the effects of some plan are not known, because release 0.1.0 undid it or the target was full.
  [[nodiscard]] bool is_complete() const { return !has_gap_ && !awaits_undo_; }
  // The times that a file should have now, if the job saw it like this and nobody else has changed it.
  [[nodiscard]] FileTimes expected_times(const Attributes& seen) const;

 private:
  std::map<uint64_t, std::vector<TimeChange>> changes_;  // by inode, oldest first
  bool awaits_undo_ = false;
  bool has_gap_ = false;
};

}  // namespace canny
