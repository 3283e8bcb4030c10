// Remembers how a transaction's undone commits have changed the times of old files. The check uses this
// history to tell canny's own changes from those of other processes.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/format/plan.hpp"

namespace canny {

class UndoHistory {
 public:
  // Notes that a plan has been logged, so that publishing may have begun.
  void note_plan();
  // Notes that the latest plan has been undone.
  void note_undo(const std::vector<TimeChange>& changes);

  // Returns false if the effects of some plan are not known. That happens if release 0.1.0 undid the plan, or
  // if the target was too full for the undo record.
  [[nodiscard]] bool is_complete() const { return !has_gap_ && !awaits_undo_; }
  // Returns the times that a file should have now, if the job saw it with these attributes and only canny has
  // changed it since.
  [[nodiscard]] FileTimes expected_times(const Attributes& seen) const;

 private:
  // The key is the inode number. Each list has its oldest change first.
  std::map<uint64_t, std::vector<TimeChange>> changes_;
  bool awaits_undo_ = false;  // The latest plan has no undo record.
  bool has_gap_ = false;      // An earlier plan has no undo record.
};

}  // namespace canny
