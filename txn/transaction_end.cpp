// How a Transaction ends, by commit, hold or rollback, alone or together with the other branches.
#include <fmt/core.h>

#include <array>
#include <boost/range/iterator_range.hpp>
#include <exception>
#include <utility>
#include <vector>

#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/manifest.hpp"
#include "txn/publish/commit.hpp"
#include "txn/publish/rollback.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/publish/stored_branches.hpp"
#include "txn/publish/target_location.hpp"
#include "txn/scratch/local_directory.hpp"
#include "txn/scratch/scratch.hpp"
#include "txn/shared/shared_directory.hpp"
#include "txn/ship/manifest_writer.hpp"
#include "txn/transaction.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {
namespace {

// Freezes the tree, so that the answer stays true.
bool has_no_changes(ChangeTree& tree, const ManifestWriter& manifest_writer) {
  TreeLock lock(tree);
  tree.freeze(lock);
  bool has_touched_entries = false;
  tree.inspect_touched([&](const Inode& inode) { has_touched_entries |= inode.id != root_inode; });
  return tree.change_count == 0 && !has_touched_entries && tree.direct_changes.paths().empty() &&
         manifest_writer.directories().empty() && !manifest_writer.is_ownership_in_doubt();
}

}  // namespace

void Transaction::require_certain_ownership() const {
  if (!manifest_writer_->is_ownership_in_doubt()) return;
  throw Error(
      ErrorKind::busy, fmt::format("the manifest of transaction {} was deleted while it ran", header_->id),
      "that may have been a `canny rollback --force`, so the output is published only if you commit it");
}

TransactionStatus Transaction::status_from_manifest() const {
  const ManifestState state = manifest_->state();
  if (state == ManifestState::open || state == ManifestState::stalled || state == ManifestState::dropped)
    return TransactionStatus::open;
  if (state == ManifestState::ready) return TransactionStatus::held;
  return is_half_published(state) ? TransactionStatus::half_published : TransactionStatus::committed;
}

void Transaction::update_status_after_failure() {
  const bool is_ours = manifest_->presence() == ManifestPresence::present ||
                       manifest_->presence() == ManifestPresence::deleted;
  status_ = is_ours ? status_from_manifest() : TransactionStatus::taken_over;
}

// Until the last survey, the tree may lack files that the job has written.
bool Transaction::awaits_survey() const {
  if (shared_directory_) return shared_directory_->state() == SharedDirectory::State::seeded;
  return local_directory_ && !local_directory_->is_surveyed();
}

bool Transaction::has_unseeded_shared_directory() const {
  return shared_directory_ && shared_directory_->state() == SharedDirectory::State::unseeded;
}

// Returns false if the transaction needs a whole commit.
bool Transaction::try_to_commit_nothing() {
  // After a crash in the state `dropped`, recovery would remove a target that this transaction has created.
  if (journal_ || shared_directory_ || header_->created_levels > 0) return false;
  if (awaits_survey()) return false;
  if (!has_no_changes(context_->tree, *manifest_writer_) || !try_to_drop_empty(*target_, *manifest_))
    return false;
  stop_shipping();
  status_ = TransactionStatus::committed;
  try {
    manifest_->destroy();
  } catch (const std::exception&) {
    release_ownership(*manifest_);
    throw;
  }
  scratch_->remove_if_empty();
  return true;
}

CommitReport Transaction::commit(OnConflict on_conflict) { return commit(std::array{this}, on_conflict); }

CommitReport Transaction::commit(All all, OnConflict on_conflict) {
  if (all.size() == 1 && all.front()->try_to_commit_nothing()) return {};
  const std::vector<Branch> branches = branches_of(all);
  try {
    CommitReport report = run_commit(branches, on_conflict, [&] {
      std::vector<Plan> changes(all.size());
      for_each_branch(branches, [&](size_t i) {
        if (!branches[i].is_move_source()) changes[i] = all[i]->prepare_to_commit();
      });
      return changes;
    });
    for (Transaction* transaction : all) {
      transaction->status_ = TransactionStatus::committed;
      // Scratch may be inside a directory that `cp --move` is about to remove.
      transaction->scratch_->remove_if_empty();
    }
    return report;
  } catch (const std::exception& error) {
    log_if_conflict(branches.front().manifest, error);
    for (Transaction* transaction : boost::make_iterator_range(all.rbegin(), all.rend()))
      transaction->keep_after_failed_commit();
    throw;
  }
}

Plan Transaction::prepare_to_commit() {
  Plan changes = prepare_or_stall();
  require_certain_ownership();
  return changes;
}

void Transaction::keep_after_failed_commit() {
  if (status_ != TransactionStatus::held) return;  // prepare_or_stall() has handled its own failure.
  update_status_after_failure();
  release_ownership(*manifest_);
  // A transaction without a manifest cannot be held. But its output can still be exported from a snapshot.
  if (manifest_->presence() == ManifestPresence::deleted && status_ == TransactionStatus::held) {
    status_ = TransactionStatus::open;
    stall();
  }
}

// A job that is past its time limit may be killed before all of its output has shipped. Recovery would roll
// back an `open` transaction, but it keeps a `stalled` one.
void Transaction::keep_if_killed() {
  try {
    if (options_.writer == WriterKind::job && manifest_->state() != ManifestState::stalled)
      manifest_->enter(ManifestState::stalled);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

void Transaction::hold() { hold(std::array{this}); }

void Transaction::hold(All all) {
  for_each_branch(branches_of(all), [&](size_t i) {
    Transaction& transaction = *all[i];
    transaction.keep_if_killed();
    transaction.prepare_or_stall();
    if (ObjectStore* store = transaction.target_->object_store())
      ignore_io_error([&] { store->discard_prepared(transaction.header_->id); });
    transaction.manifest_->release(ManifestState::ready);
    require_target_not_moved(*transaction.target_, transaction.header_->id);
  });
}

void Transaction::rollback() { rollback(std::array{this}); }

void Transaction::rollback(All all) {
  for (Transaction* transaction : all) {
    transaction->stop_shipping();
    require_allowed_change(transaction->header_->id, transaction->manifest_->state(), ManifestState::dropped);
  }
  for (Transaction* transaction : all) {
    const TransactionStatus before = transaction->status_.exchange(TransactionStatus::rolled_back);
    if (before == TransactionStatus::stalled && !transaction->saved_in().empty())
      delete_saved_output(transaction->saved_in(), transaction->header_->id);
  }
  try {
    std::vector<Branch> branches;
    std::vector<ManifestContents> contents;
    for (Transaction* transaction : all) {
      if (is_target_deleted(*transaction->target_)) continue;
      branches.push_back({*transaction->target_, *transaction->manifest_});
      const TreeLock lock(transaction->context_->tree);
      contents.push_back(
          {.header = *transaction->header_, .directories = transaction->manifest_writer_->directories()});
    }
    drop_transaction(branches, std::move(contents));
  } catch (const std::exception&) {
    for (Transaction* transaction : boost::make_iterator_range(all.rbegin(), all.rend())) {
      if (transaction->manifest_->state() != ManifestState::dropped)
        transaction->update_status_after_failure();
      release_ownership(*transaction->manifest_);
    }
    throw;
  }
}

}  // namespace canny
