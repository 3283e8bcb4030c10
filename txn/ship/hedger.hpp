// Stages a straggling file a second time, under a new name, which the target places anew.
//
// After Hao et al., "The Tail at Store" (FAST 2016): a transfer is slow when it takes twice as long as the
// median of its like peers, and a slow drive stays slow, so waiting does not help. The second copy is a
// rival node without a name. If it is whole first, the two swap their staged copies; the loser's is deleted.
#pragma once

#include <deque>
#include <map>

#include "txn/ship/file_transfer.hpp"

namespace canny {

// The tree must be locked.
class Hedger {
 public:
  Hedger(TreeContext& context, std::function<void(Inode&)> wake)
      : context_(context), wake_(std::move(wake)) {}

  void begin(FileTransfer& transfer) { running_[transfer.inode().id] = &transfer; }
  void end(const FileTransfer& transfer);
  void abandon_all();

  // Gives each straggler a rival.
  void look_for_stragglers();
  // Before a rival is created: lets it read what has already left scratch from the slow copy.
  void equip(TreeLock& lock, Inode& rival);
  // After a visit to either node: decides the race, if it is over.
  void judge(Inode& inode);
  // The node has changed, or failed.
  void call_off(Inode& inode);
  void call_off_all();

  void describe(Statistics& statistics) const;

 private:
  // Transfers are alike if their sizes are within a factor of four.
  using SizeClass = size_t;
  using Pace = double;  // seconds per byte

  [[nodiscard]] std::optional<Pace> usual_pace(SizeClass size_class) const;
  void start_race(Inode& inode);

  TreeContext& context_;
  const std::function<void(Inode&)> wake_;
  std::map<InodeId, FileTransfer*> running_;
  std::map<SizeClass, std::deque<Pace>> recent_;
  uint64_t hedges_ = 0;
  uint64_t hedges_won_ = 0;
  uint64_t hedged_bytes_ = 0;
};

}  // namespace canny
