#include "txn/format/undo_history.hpp"

namespace canny {

void UndoHistory::note_plan() {
  has_gap_ = has_gap_ || awaits_undo_;
  awaits_undo_ = true;
}

void UndoHistory::note_undo(const std::vector<TimeChange>& changes) {
  awaits_undo_ = false;
  for (const TimeChange& change : changes) {
    std::vector<TimeChange>& known = changes_[change.inode_number];
    // An interrupted undo is run again from its start, so its latest record replaces the earlier one.
    if (!known.empty() && known.back().before == change.before) known.pop_back();
    known.push_back(change);
  }
}

FileTimes UndoHistory::expected_times(const Attributes& seen) const {
  FileTimes times{seen.modified, seen.changed};
  const auto known = changes_.find(seen.inode_number);
  if (known == changes_.end()) return times;
  for (const TimeChange& change : known->second) {
    if (change.before == times) times = change.after;
  }
  return times;
}

}  // namespace canny
