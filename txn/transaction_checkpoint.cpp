// How a Transaction commits its output so far, and then continues in a new interval with a new manifest.
#include <algorithm>
#include <array>
#include <boost/range/adaptor/reversed.hpp>
#include <boost/range/iterator_range.hpp>
#include <exception>
#include <memory>
#include <vector>

#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/format/manifest.hpp"
#include "txn/publish/commit.hpp"
#include "txn/publish/stored_branches.hpp"
#include "txn/scratch/scratch.hpp"
#include "txn/shared/shared_directory.hpp"
#include "txn/ship/manifest_writer.hpp"
#include "txn/ship/shipper.hpp"
#include "txn/ship/timeline_recorder.hpp"
#include "txn/transaction.hpp"
#include "txn/tree/rebase.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {
namespace {

void destroy_unused(const std::vector<std::unique_ptr<Manifest>>& manifests) {
  for (const auto& manifest : boost::adaptors::reverse(manifests)) {
    try {
      manifest->destroy();
    } catch (const Error& error) {
      log::warning("{}", error.what());
    }
  }
}

// If this returns false, the next manifests must stay, so that their rollback deletes the directories.
bool try_to_take_back_shared_directories(Transaction::All all) {
  try {
    for (const Transaction* transaction : all) {
      if (transaction->status() != TransactionStatus::open) return false;
      transaction->shared_directory()->move_to(transaction->id());
    }
    return true;
  } catch (const Error& error) {
    log::warning("{}", error.what());
    return false;
  }
}

}  // namespace

CommitReport Transaction::checkpoint(const OutputVisitor& visit) {
  return checkpoint(std::array{this}, visit);
}

CommitReport Transaction::checkpoint(All all, const OutputVisitor& visit) {
  const std::vector<Branch> branches = branches_of(all);
  // The next manifests are created first, so that nothing can keep the job from continuing once the commit
  // has succeeded.
  std::vector<std::unique_ptr<Manifest>> next = create_next_manifests(all);

  CommitReport report;
  bool is_prepared = false;
  bool has_moved_shared = false;
  try {
    report = run_commit(branches, OnConflict::fail, [&] {
      // The plan does not name the shared directory, so that must not be this interval's once it is `ready`.
      for (size_t i = 0; i < all.size() && all[i]->shared_directory_; ++i) {
        has_moved_shared = true;
        all[i]->shared_directory_->move_to(next[i]->id());
      }
      std::vector<Plan> changes(all.size());
      for_each_branch(branches, [&](size_t i) { changes[i] = all[i]->prepare(PrepareFor::checkpoint); });
      is_prepared = true;
      for (const Transaction* transaction : all) transaction->require_certain_ownership();
      return changes;
    });
    for (Transaction* transaction : all) transaction->status_ = TransactionStatus::committed;
  } catch (const std::exception&) {
    for (Transaction* transaction : all) {
      if (is_prepared) transaction->update_status_after_failure();
    }
    if (!has_moved_shared) destroy_unused(next);
    continue_after_failed_checkpoint(all);
    if (has_moved_shared && try_to_take_back_shared_directories(all)) destroy_unused(next);
    throw;
  }
  for (size_t i = 0; i < all.size(); ++i) all[i]->continue_after_checkpoint(next[i], visit);
  return report;
}

std::vector<std::unique_ptr<Manifest>> Transaction::create_next_manifests(All all) {
  Transaction& first = *all.front();
  const std::string id = interval_id(transaction_of_interval(first.id()), ++first.checkpoint_attempts_);
  std::vector<std::unique_ptr<Manifest>> next;
  try {
    for (const Transaction* transaction : all) {
      ManifestHeader header = transaction->make_header(id, transaction->scratch_->path());
      header.began = transaction->header_->began;
      header.started = transaction->header_->started;
      next.push_back(std::make_unique<Manifest>(*transaction->target_, header));
    }
  } catch (const std::exception&) {
    destroy_unused(next);
    throw;
  }
  return next;
}

// On return, `next` holds the previous manifest. That object has to outlive the previous ManifestWriter,
// which start_shipping() destroys.
void Transaction::continue_after_checkpoint(std::unique_ptr<Manifest>& next, const OutputVisitor& visit) {
  timeline_->note_checkpoint(since(began_), statistics());
  {
    TreeLock lock(context_->tree);
    shipper_->stop(lock);
    if (visit) manifest_writer_->visit_outputs(with_reported_paths(visit));
    rebase(*context_, lock);
    context_->tree.direct_changes.note_checkpoint();
    *header_ = next->header();
    own_manifest_.swap(next);
    manifest_ = own_manifest_.get();
    status_ = TransactionStatus::open;
  }
  start_shipping();
  const TreeLock lock(context_->tree);
  context_->tree.thaw();
}

// The job can continue only if nothing was published and every manifest can return to the state `open`. The
// caller must be in the handler of the checkpoint's exception, as stall() requires.
void Transaction::continue_after_failed_checkpoint(All all) {
  const bool is_unpublished = std::ranges::all_of(all, [](const Transaction* transaction) {
    return transaction->status_ == TransactionStatus::open || transaction->status_ == TransactionStatus::held;
  });
  const bool can_continue = is_unpublished && std::ranges::all_of(all, &Transaction::try_to_reopen);
  for (Transaction* transaction : boost::make_iterator_range(all.rbegin(), all.rend())) {
    if (can_continue) {
      transaction->resume_writers();
    } else if (transaction->manifest_->state() == ManifestState::open) {
      // Recovery would roll back all branches because of this one.
      transaction->status_ = TransactionStatus::open;
      transaction->stall();
    } else {
      transaction->update_status_after_failure();
      release_ownership(*transaction->manifest_);
      transaction->stop_shipping();
    }
  }
}

bool Transaction::try_to_reopen() {
  const bool was_open = manifest_->state() == ManifestState::open;
  try {
    manifest_->enter(ManifestState::open);
    return true;
  } catch (const Error& error) {
    log::warning("{}", error.what());
    return was_open;
  }
}

void Transaction::resume_writers() {
  status_ = TransactionStatus::open;
  // prepare() may have failed before or after it stopped the reporting.
  manifest_writer_->stop_reporting();
  start_reporting();
  const TreeLock lock(context_->tree);
  shipper_->resume();
  context_->tree.thaw();
}

}  // namespace canny
