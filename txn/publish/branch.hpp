// A branch is the part of a transaction that lies in one target. Each branch has a manifest of its own, and
// all have the same id. Most transactions have only one branch.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/plan.hpp"

namespace canny {

struct Branch {
  OpenTarget& target;
  Manifest& manifest;
  const Plan* plan = nullptr;  // This is the logged plan, once the branch has begun to publish.

  [[nodiscard]] bool is_move_source() const { return manifest.header().branch.is_move_source; }
  // Returns the path that a report gives for a path in this branch. Paths in the first target stay relative,
  // and those in any other become absolute.
  [[nodiscard]] std::string reported_path(const std::string& path) const;
  [[nodiscard]] std::vector<Problem> reported(std::vector<Problem> problems) const;
  [[nodiscard]] OutputVisitor with_reported_paths(const OutputVisitor& visit) const;
};

// The branches are in the order of their targets. The first one decides whether the transaction is committed.
using Branches = std::span<const Branch>;

// Calls `action` with the index of each branch, all in parallel, and waits for every call to end. If some
// calls throw, it throws the most serious of the exceptions. A Conflict then lists the conflicts of all
// branches, and the paths in a Conflict or a DataLoss are those of Branch::reported_path().
void for_each_branch(Branches branches, const std::function<void(size_t)>& action);

// Does the same for one branch.
void in_branch(const Branch& branch, const std::function<void()>& action);

// Returns the index of the branch whose plan has the file that the job closed last.
size_t branch_closed_last(Branches branches);

// Adds the report of a branch to that of the whole transaction.
void add_report(const Branch& branch, const CommitReport& report, CommitReport& whole);

}  // namespace canny
