// How a Transaction commits its output so far, and then continues with a new id and a new manifest.
#include <exception>
#include <memory>

#include "txn/base/log.hpp"
#include "txn/format/manifest.hpp"
#include "txn/publish/commit.hpp"
#include "txn/publish/recovery.hpp"
#include "txn/scratch/scratch.hpp"
#include "txn/ship/manifest_writer.hpp"
#include "txn/ship/shipper.hpp"
#include "txn/transaction.hpp"
#include "txn/tree/rebase.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {

CommitReport Transaction::checkpoint(const OutputVisitor& visit) {
  // The next manifest is created first, so that nothing can keep the job from continuing once the commit has
  // succeeded.
  ManifestHeader header = make_header({}, scratch_->path());
  header.started = header_->started;
  auto next = std::make_unique<Manifest>(*target_, header);

  CommitReport report;
  bool is_prepared = false;
  try {
    report = run_commit(*target_, *manifest_, OnConflict::fail, [&] {
      Plan changes = prepare(PrepareFor::checkpoint);
      is_prepared = true;
      require_certain_ownership();
      return changes;
    });
    status_ = TransactionStatus::committed;
  } catch (const std::exception&) {
    if (is_prepared) update_status_after_failure();
    continue_after_failed_checkpoint(*next);
    throw;
  }
  continue_after_checkpoint(next, visit);
  return report;
}

// On return, `next` holds the previous manifest. That object has to outlive the previous ManifestWriter,
// which start_shipping() destroys.
void Transaction::continue_after_checkpoint(std::unique_ptr<Manifest>& next, const OutputVisitor& visit) {
  {
    TreeLock lock(context_->tree);
    shipper_->stop(lock);
    if (visit) manifest_writer_->visit_outputs(visit);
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

// The job can continue only if nothing was published and the manifest can return to the state `open`.
void Transaction::continue_after_failed_checkpoint(Manifest& unused) {
  try {
    unused.destroy();
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
  try {
    if (status_ == TransactionStatus::open || status_ == TransactionStatus::held) {
      manifest_->enter(ManifestState::open);
      status_ = TransactionStatus::open;
    }
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
  if (status_ != TransactionStatus::open) {
    release_ownership(*manifest_);
    stop_shipping();
    return;
  }
  // prepare() may have failed before or after it stopped the reporting.
  manifest_writer_->stop_reporting();
  manifest_writer_->start_reporting([this] { return statistics(); });
  const TreeLock lock(context_->tree);
  shipper_->resume();
  context_->tree.thaw();
}

}  // namespace canny
