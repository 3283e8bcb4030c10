// A transaction over one or more targets, as seen by the process that writes it. It has one Transaction for
// each target, which is called a branch. All branches commit, or none does.
#pragma once

#include <array>
#include <atomic>
#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "txn/transaction.hpp"

namespace canny {

// Replaces each path by the outermost of the paths that contains it, and drops repetitions. The paths must be
// resolved. Throws a usage Error if more than `max_targets` remain.
std::vector<Path> merge_targets(const std::vector<Path>& paths);

// The functions have the contracts of those in Transaction. A path in any target but the first is reported as
// an absolute path.
class MultiTargetTransaction : Immovable {
 public:
  // `options` has one element for each target. All branches get the first one's id, and equal shares of its
  // scratch limit.
  explicit MultiTargetTransaction(std::vector<TransactionOptions> options);
  ~MultiTargetTransaction();

  [[nodiscard]] size_t size() const { return branches_.size(); }
  // Use a branch to write, but never to end the transaction.
  [[nodiscard]] Transaction& branch(size_t index) const { return *branches_.at(index); }
  [[nodiscard]] Transaction::All branches() const { return branches_; }

  [[nodiscard]] std::string id() const { return branch(0).id(); }
  [[nodiscard]] Statistics statistics() const;
  [[nodiscard]] Timeline timeline() const;
  [[nodiscard]] TransactionStatus status() const;
  // If this is true after a failed commit, some output is neither shipped nor kept, and the caller must roll
  // back.
  [[nodiscard]] bool has_open_branch() const;
  // If several branches have saved output, this is the directory of the first. It is empty if any branch
  // could neither ship nor save its output.
  [[nodiscard]] Path saved_in() const;
  [[nodiscard]] std::exception_ptr cause_of_stall() const;
  void visit_outputs(const OutputVisitor& visit) const;
  [[nodiscard]] std::vector<std::string> direct_changes() const;

  void log_reason(const std::string& reason);
  // If the source of a move has no room for its list of entries, the commit goes on without that branch.
  CommitReport commit(OnConflict on_conflict = OnConflict::fail);
  void hold() { Transaction::hold(branches_); }
  void rollback() { Transaction::rollback(branches_taking_part()); }
  CommitReport checkpoint(const OutputVisitor& visit = {}) {
    return Transaction::checkpoint(branches_, visit);
  }
  void abandon_target(Transaction::UnshippedOutput unshipped);

 private:
  [[nodiscard]] std::vector<Transaction*> branches_taking_part() const;
  void roll_back_quietly();

  std::vector<std::unique_ptr<Transaction>> owned_;
  std::vector<Transaction*> branches_;
  std::array<std::atomic<bool>, max_targets> is_left_out_{};
};

}  // namespace canny
