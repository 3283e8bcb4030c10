// How a Transaction keeps its output when the target fails or hangs before all output has shipped.
#include <exception>

#include "txn/api/tuning.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/manifest.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/scratch/local_directory.hpp"
#include "txn/ship/shipper.hpp"
#include "txn/snapshot/save_output.hpp"
#include "txn/transaction.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {

Path Transaction::saved_in() const {
  const TreeLock lock(context_->tree);
  return saved_in_;
}

std::exception_ptr Transaction::cause_of_stall() const {
  const TreeLock lock(context_->tree);
  return cause_of_stall_;
}

// Runs the prepare phase at the end of the transaction. On return the status is `held`. After a failure, the
// kind of exception decides what is kept.
Plan Transaction::prepare_or_stall() {
  try {
    if (awaits_survey())
      throw Error(ErrorKind::io, "canny has not taken in all of the job's files, so it cannot commit them");
    Plan changes = prepare(PrepareFor::end);
    stop_shipping();
    status_ = TransactionStatus::held;
    if (!saved_in().empty()) delete_saved_output(saved_in(), header_->id);
    return changes;
  } catch (const IoError&) {
    stall();
    throw;
  } catch (const Cancelled&) {
    if (options_.writer == WriterKind::job) stall();
    throw;
  } catch (const Error&) {
    if (manifest_->presence() == ManifestPresence::taken_over) {
      stop_shipping();
      status_ = TransactionStatus::taken_over;
    } else if (options_.writer == WriterKind::job) {
      stall();
    }
    throw;
  } catch (const std::exception&) {
    // Memory ran out, perhaps in the middle of a change to the tree, so the tree cannot be saved.
    if (local_directory_) local_directory_->keep();
    stop_shipping();
    keep_shipped_output();
    throw;
  }
}

// The caller must be in the handler of the exception that caused the stall.
void Transaction::stall() {
  // The output is saved first, because any call to the target may hang.
  {
    TreeLock lock(context_->tree);
    cause_of_stall_ = std::current_exception();
    save_unshipped_output(lock);
  }
  stop_shipping();
  if (status_ == TransactionStatus::stalled) {
    sync_staged_directories();
    release_as_stalled();
  } else {
    keep_shipped_output();
  }
}

// Sets the status to `stalled` if the output could be saved. Both stall() and abandon_target() may call this,
// and only the first call tries to save.
void Transaction::save_unshipped_output(TreeLock& lock) {
  shipper_->stop_within(lock, tuning::shipper_stop_timeout_before_saving);
  if (has_tried_to_save_) return;
  has_tried_to_save_ = true;
  // Before the last survey the tree is incomplete, and a snapshot would let the user commit it.
  if (awaits_survey()) {
    if (local_directory_) local_directory_->keep();
    return;
  }
  if (!is_worth_saving(context_->tree)) return;
  try {
    saved_in_ = save_output(context_->tree, *header_, *scratch_, target_->this_process());
    status_ = TransactionStatus::stalled;
  } catch (const Error& error) {
    log::warning("cannot keep the output that has not shipped: {}", error.what());
    if (local_directory_) local_directory_->keep();
  }
}

// The snapshot says where each entry is staged. A power cut must not undo the renames that put them there.
void Transaction::sync_staged_directories() {
  TreeLock lock(context_->tree);
  const auto sync_if_needed = [&](const Inode& inode) REQUIRES(tree_mutex) {
    if (!inode.dir || !inode.dir->staged.needs_sync) return;
    if (!inode.is_old() && !inode.staging.location) return;
    ignore_missing([&]() REQUIRES(tree_mutex) {
      context_->opener.in_directory(lock, inode.id, [](const Directory& directory) { directory.sync(); });
    });
  };
  try {
    context_->tree.for_each_touched(sync_if_needed);
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
}

// Without saved output, the transaction can never be committed. But what has shipped may be most of a job's
// result, so it is kept for an export. A tool's output is not kept, because the tool's input still exists.
void Transaction::keep_shipped_output() {
  if (options_.writer == WriterKind::job && status_ == TransactionStatus::open) release_as_stalled();
}

// The target is probably still failing, so its errors are only logged.
void Transaction::release_as_stalled() {
  status_ = TransactionStatus::stalled;
  if (const std::string kept = local_directory_ ? local_directory_->describe_kept(header_->host) : "";
      !kept.empty() && saved_in().empty())
    log_reason(kept);
  try {
    manifest_->sync();
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
  try {
    manifest_->release(manifest_->state() == ManifestState::ready ? ManifestState::ready
                                                                  : ManifestState::stalled);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

void Transaction::abandon_target(UnshippedOutput unshipped) {
  activity::stop_all_calls();
  TreeLock lock(context_->tree);
  // rollback() sets the status before it renames the manifest, and that rename may be the call that hangs.
  if (status_ == TransactionStatus::rolled_back && manifest_->state() != ManifestState::dropped)
    status_ = TransactionStatus::open;
  if (status_ != TransactionStatus::open && status_ != TransactionStatus::held) return;
  status_ = status_from_manifest();
  if (status_ == TransactionStatus::open && unshipped == UnshippedOutput::save) save_unshipped_output(lock);
}

}  // namespace canny
