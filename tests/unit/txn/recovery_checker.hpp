// The assertions of the fault sweep. They check the target after a fault, and again after recovery.
#pragma once

#include "tests/unit/txn/fault_sweep.hpp"

namespace canny::test {

// Returns true if the error says that something other than canny has deleted data or a manifest.
bool reports_loss(const Error& error);

class RecoveryChecker {
 public:
  // The target must still have the old tree when the checker is created.
  RecoveryChecker(const TestEnvironment& environment, const SweepOptions& sweep, Fault fault);

  // If the target has neither the old tree nor the new tree, the commit lock must exist. The file that was
  // closed last may be visible only if all other new entries are visible too.
  void check_before_recovery() const;
  // Runs recovery in just one of several targets, and checks all of them against the reported outcome.
  void check_after_recovery_in(size_t target, const ReportedOutcome& reported) const;
  // Runs recovery, and checks the target against the reported outcome. It then commits or rolls back any
  // transaction that remains, and checks that no hidden name is left.
  void check_after_recovery(const ReportedOutcome& reported, bool has_scratch) const;
  // Runs recovery and checks the target after the test has deleted a hidden name. canny may then be unable to
  // restore the old tree. In that case it must report the loss, and must not have destroyed an old version
  // itself.
  void check_after_deletion(ReportedOutcome reported) const;

 private:
  // Returns the index in versions_ of the tree that the target has, or nullopt if it has none of them.
  [[nodiscard]] std::optional<size_t> version_found() const;
  void require_reported_outcome(const ReportedOutcome& reported) const;
  void require_old_versions() const;
  void commit_remaining(const std::string& id, const ReportedOutcome& reported) const;

  const TestEnvironment& environment_;
  const Fault fault_;
  const std::string marker_;
  const OnConflict on_conflict_;
  const std::function<void(const TestEnvironment&)> check_kept_;
  std::vector<Tree> versions_;  // These are the old tree, the checkpoint's tree if any, and the new tree.
};

}  // namespace canny::test
