// Commits a stored transaction that is held, stalled or half published. A removal without a manifest is here
// too, because it takes the place of a commit.
#include <fmt/core.h>

#include <exception>
#include <utility>

#include "txn/api/transaction_errors.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/commit.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/lost_outputs.hpp"
#include "txn/publish/plan_progress.hpp"
#include "txn/publish/recovery.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/publish/trash.hpp"
#include "txn/publish/undo_commit.hpp"
#include "txn/stored.hpp"
#include "txn/stored_internal.hpp"
#include "txn/transaction.hpp"

namespace canny {
namespace {

bool exists_on_target(OpenTarget& target, const Path& path) {
  bool exists = false;
  retry_transient(target.options(), [&] {
    std::optional<Directory> directory = target.root().open_directory(".");
    for (const Path& name : path.parent_path()) {
      if (directory) directory = directory->find_directory(name.native());
    }
    exists = directory && directory->at(path.filename().native()).exists();
  });
  return exists;
}

// Returns the outputs that have disappeared from staged trees while the transaction was held. Throws Conflict
// unless the commit may continue without them. That needs OnConflict::theirs, and none of the missing outputs
// may have an old version, which the commit would delete.
std::vector<Problem> check_staged_trees(OpenTarget& target, Manifest& manifest, OnConflict on_conflict) {
  target.options().report_phase(CommitPhase::checking);
  const ManifestContents contents = manifest.read(WithOutputs::yes);
  PlanProgress progress(target, *contents.changes);
  std::vector<Problem> lost = lost_outputs(target, contents, *contents.changes, progress);
  ConflictRemedy remedy = ConflictRemedy::theirs;
  for (Problem& problem : lost) {
    if (!exists_on_target(target, problem.path)) continue;
    problem.reason = lost_replacement;
    remedy = ConflictRemedy::none;
  }
  if (lost.empty() || (on_conflict == OnConflict::theirs && remedy == ConflictRemedy::theirs)) return lost;
  release_lock(target, manifest.id());  // A previous owner may have died while it held the lock.
  throw Conflict(std::move(lost), remedy);
}

// Returns where the rest of a branch's output is saved. Only saved output lets canny commit a branch that has
// not reached the state `ready`.
Path require_saved_output(const StoredBranch& branch, ManifestState whole, const CommitRequest& request) {
  const std::optional<ManifestHeader>& header = branch.contents.header;
  const std::string& id = branch.manifest->id();
  const std::optional<Path> saved_in = header ? find_saved_output(*header, request.saved_in) : std::nullopt;
  if (saved_in && whole != ManifestState::dropped) return *saved_in;
  if (whole == ManifestState::stalled && header) {
    throw Error(
        ErrorKind::io,
        fmt::format("part of transaction {} is only in {} on {}, and is not to be found here", id,
                    escape(header->rescue.empty() ? header->scratch : header->rescue), header->host),
        fmt::format("commit it on that node; or save what has shipped with: canny export {} DIR", id));
  }
  throw Error(
      ErrorKind::usage, fmt::format("transaction {} ended before all of its output had shipped", id),
      fmt::format("save what there is with: canny export {0} DIR; discard it with: canny rollback {0}", id));
}

// Commits a transaction that has not begun to publish. It resumes each branch that is stalled.
class WaitingCommit : Immovable {
 public:
  WaitingCommit(StoredBranches& transaction, const CommitRequest& request)
      : stored_(transaction.found()),
        branches_(transaction.branches()),
        request_(request),
        saved_in_(stored_.size()),
        resumed_(stored_.size()) {
    for (size_t i = 0; i < stored_.size(); ++i) {
      if (stored_[i].manifest->state() != ManifestState::ready)
        saved_in_[i] = require_saved_output(stored_[i], transaction.state(), request);
    }
  }

  CommitResult run() {
    CommitResult result;
    try {
      result.report = run_commit(
          branches_, request_.on_conflict,
          [&] {
            std::vector<Plan> changes(branches_.size());
            for_each_branch(branches_, [&](size_t i) {
              changes[i] = prepare(i);
              changes[i].adds_checksums = request_.checksums;
              changes[i].leaves_out_refused = request_.on_conflict == OnConflict::theirs;
            });
            for (size_t i = 0; i < branches_.size(); ++i) add_outputs(i, result.outputs);
            return changes;
          },
          request_.keep_old);
    } catch (const std::exception& error) {
      log_if_conflict(branches_.front().manifest, error);
      for (const std::unique_ptr<Transaction>& transaction : resumed_) {
        if (transaction) transaction->keep_after_failed_commit();
      }
      throw;
    }
    return result;
  }

 private:
  Plan prepare(size_t i) {
    StoredBranch& branch = stored_[i];
    if (!saved_in_[i].empty()) {
      branch.manifest->enter(ManifestState::stalled);
      resumed_[i] = std::make_unique<Transaction>(*branch.target, *branch.manifest, *branch.contents.header,
                                                  saved_in_[i]);
      return resumed_[i]->prepare_to_commit();
    }
    // All output is on the target, so any saved output is no longer needed.
    if (const auto saved_in = find_saved_output(*branch.contents.header, request_.saved_in))
      delete_saved_output(*saved_in, branch.manifest->id());
    Plan changes = std::move(*branch.contents.changes);
    if (branch.target->object_store() != nullptr) return changes;  // Its commit looks for lost output itself.
    changes.skipped = check_staged_trees(*branch.target, *branch.manifest, request_.on_conflict);
    for (const Problem& lost : changes.skipped) changes.unpublished.push_back(lost.path + '/');
    return changes;
  }

  void add_outputs(size_t i, std::vector<Output>& outputs) const {
    if (resumed_[i]) {
      resumed_[i]->visit_outputs([&](const Output& output) { outputs.push_back(output); });
    } else {
      add_logged_outputs(branches_[i], outputs);
    }
  }

  std::vector<StoredBranch>& stored_;
  const std::vector<Branch> branches_;
  const CommitRequest& request_;
  std::vector<Path> saved_in_;
  std::vector<std::unique_ptr<Transaction>> resumed_;
};

CommitResult commit_interval(OpenTarget& target, std::string_view id, const CommitRequest& request) {
  StoredBranches transaction = find_branches(target, id);
  const std::optional<Error> obstacle = transaction.commit_obstacle();
  if (obstacle && (request.takeover != Takeover::forced || transaction.state() != ManifestState::done))
    throw Error(*obstacle);
  take_over_transaction(transaction, request.takeover, request.saved_in);
  if (obstacle) log::warning("{}; that target is left as it is", obstacle->what());
  try {
    // A source that is out of reach may still have an earlier attempt's plan, which removes all of its files.
    for (const MissingBranch& source : transaction.missing()) {
      if (request.on_conflict != OnConflict::theirs || source.is_in_reach || obstacle) continue;
      throw Error(ErrorKind::busy,
                  fmt::format("--on-conflict=theirs needs the source of this move, {}, which {}",
                              escape(source.path.native()), source.reason),
                  "commit where the source can be reached, or use `canny export`");
    }
    // The recovery table says how far the transaction got. Where a recovery would hold it, this commits it.
    const RecoveryAction action = recovery_action(transaction.state());
    if (action == RecoveryAction::finish_commit) {
      std::vector<Output> outputs = read_logged_outputs(transaction);
      return {finish_commit(transaction.branches(), request.on_conflict), std::move(outputs)};
    }
    if (action == RecoveryAction::undo_and_hold) undo_commit(transaction.branches());
    return WaitingCommit(transaction, request).run();
  } catch (const std::exception&) {
    transaction.release();
    throw;
  }
}

}  // namespace

CommitResult commit_held(const TargetOptions& options, std::string_view id, const CommitRequest& request) {
  const auto target = open_target_with_retries(options);
  const Intervals intervals = find_intervals(*target, id);
  CommitResult result = commit_interval(*target, intervals.current, request);
  clean_up_other_intervals(*target, intervals, request.takeover);
  return result;
}

CommitReport remove_without_manifest(const TargetOptions& options, const std::string& name) {
  return remove_by_trash(*open_target_with_retries(options), name);
}

}  // namespace canny
