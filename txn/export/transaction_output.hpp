// Opens the output of a stored transaction for reading, in all of its targets. This changes nothing, and does
// not take the transaction over.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/export/branch_output.hpp"
#include "txn/export/export.hpp"
#include "txn/publish/stored_branches.hpp"

namespace canny {

struct ReadableBranch {
  OpenTarget* target = nullptr;
  // If the target is deleted, `target` has its path, but another directory as its root.
  TargetPresence presence = TargetPresence::exists;
  Path directory;  // This is the branch's directory in an export. It is empty if there is only one target.
  std::unique_ptr<BranchOutput> output;

  [[nodiscard]] const Path& path() const { return target->options().path; }
};

class TransactionOutput : Immovable {
 public:
  // Reads the current interval. `saved_in` is one more place to search for saved output. Throws an Error with
  // ErrorKind::busy if the transaction has begun to publish.
  TransactionOutput(const TargetOptions& options, std::string_view transaction_id,
                    const std::optional<Path>& saved_in);
  // Reads a stalled transaction whose manifests no longer exist. A file is incomplete if some of its bytes
  // were only in a staged copy that no longer exists either.
  TransactionOutput(const std::vector<SavedBranch>& branches, std::string_view transaction_id);

  [[nodiscard]] const std::vector<ReadableBranch>& branches() const { return branches_; }
  // Returns the targets whose output could not be found.
  [[nodiscard]] const std::vector<Problem>& left_out() const { return left_out_; }

 private:
  void add_without_manifest(const SavedBranch& branch, std::string_view id);

  // Each of these fields refers to those before it.
  std::vector<std::unique_ptr<OpenTarget>> targets_;
  std::optional<StoredBranches> stored_;
  std::vector<ReadableBranch> branches_;
  std::vector<Problem> left_out_;
};

}  // namespace canny
