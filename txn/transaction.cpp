// How a Transaction starts, what it reports while it runs, and the prepare phase of its commit.
#include "txn/transaction.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "txn/api/transaction_errors.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/manifest.hpp"
#include "txn/publish/branch.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/new_target.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/scratch/local_directory.hpp"
#include "txn/scratch/scratch.hpp"
#include "txn/shared/shared_directory.hpp"
#include "txn/ship/checksums.hpp"
#include "txn/ship/manifest_writer.hpp"
#include "txn/ship/plan_builder.hpp"
#include "txn/ship/shards.hpp"
#include "txn/ship/shipper.hpp"
#include "txn/ship/timeline_recorder.hpp"
#include "txn/snapshot/save_output.hpp"
#include "txn/tree/adoption.hpp"
#include "txn/tree/rebase.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {
namespace {

void log_samples(Manifest& manifest, const std::vector<TimelineSample>& samples) {
  if (samples.empty()) return;
  std::string record;
  encode(samples, record);
  manifest.append(record);
}

}  // namespace

Transaction::Transaction(TransactionOptions options)
    : options_(std::move(options)), header_(std::make_unique<ManifestHeader>(make_header(options_.id, {}))) {
  scratch_ = std::make_unique<Scratch>(
      directory_of_branch(options_.scratch / ("canny-" + header_->id), options_.branch.index),
      options_.scratch_limit, Scratch::Start::create);
  header_->scratch = scratch_->path().native();
  if (options_.has_local_directory) local_directory_ = std::make_unique<LocalDirectory>(*scratch_);
  // Another transaction's rollback may remove the target while it is empty. Likewise, a recovery may remove
  // the manifest's directory before the manifest is in it.
  for (int retries_left = tuning::max_transaction_start_retries; manifest_ == nullptr; --retries_left) {
    try {
      open_target_and_manifest();
    } catch (const IoError& error) {
      if (error.code() != ENOENT || retries_left == 0) throw;
    }
  }
  start_shipping();
  try {
    if (options_.has_shared_directory) shared_directory_ = SharedDirectory::make(*target_, header_->id);
  } catch (const std::exception&) {
    rollback();
    throw;
  }
}

Transaction::Transaction(OpenTarget& target, Manifest& manifest, ManifestHeader header, const Path& saved_in)
    : options_{.target = target.options(), .checksums = header.has_checksums},
      header_(std::make_unique<ManifestHeader>(std::move(header))),
      target_(&target),
      scratch_(std::make_unique<Scratch>(saved_in, std::nullopt, Scratch::Start::resume)),
      context_(std::make_unique<TreeContext>(target, Attributes{.mode = S_IFDIR}, options_)),
      manifest_(&manifest),
      status_(TransactionStatus::stalled),
      saved_in_(saved_in) {
  {
    const TreeLock lock(context_->tree);
    load_saved_output(*scratch_, header_->id, context_->tree);
  }
  shared_directory_ = SharedDirectory::find(target, header_->id);
  if (header_->has_shared_directory && !shared_directory_) throw DataLoss({Problem{".", lost_new_version}});
  journal_ = std::make_unique<SnapshotJournal>(context_->tree, header_->id, *scratch_);
  start_shipping();
  // The target that refused the output may also have refused the manifest's last records.
  const TreeLock lock(context_->tree);
  manifest_writer_->record_staged();
  if (shared_directory_ && has_adopted_shared_directory(context_->tree, header_->id))
    shared_directory_->set_state(SharedDirectory::State::surveyed);
}

Transaction::~Transaction() {
  try {
    if (status_ == TransactionStatus::open) rollback();
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
  manifest_writer_->stop_reporting();
}

// An empty `id` asks for a new one.
ManifestHeader Transaction::make_header(const std::string& id, const Path& scratch) const {
  ManifestHeader header{id.empty() ? new_transaction_id() : id, Timestamp::now(), options_.job,
                        Owner::this_process().host, scratch.native()};
  header.has_shared_directory = options_.has_shared_directory;
  header.branch = options_.branch;
  header.keep_old_seconds = options_.keep_old.count();
  header.has_checksums = options_.checksums;
  if (options_.rescue) {
    header.rescue = directory_of_branch(*options_.rescue / ("canny-" + transaction_of_interval(header.id)),
                                        header.branch.index)
                        .native();
    header.rescue_parent_inode_number = rescue_parent_inode_number(header.rescue);
  }
  return header;
}

void Transaction::open_target_and_manifest() {
  if (!options_.target.is_object_store())
    header_->created_levels = std::max(options_.created_levels, make_target(options_.target, options_.umask));
  retry_transient(options_.target, [&] { own_target_ = std::make_unique<OpenTarget>(options_.target); });
  target_ = own_target_.get();
  try {
    if (ObjectStore* store = target_->object_store()) {
      store->begin(options_.writer);
    } else {
      wait_for_commits(*target_);
    }
    Attributes root;
    retry_transient(options_.target, [&] { root = target_->root().metadata().stat(); });
    own_manifest_ = std::make_unique<Manifest>(*target_, *header_);
    manifest_ = own_manifest_.get();
    *header_ = manifest_->header();
    context_ = std::make_unique<TreeContext>(*target_, root, options_);
    workspace_ = std::make_unique<Workspace>(*context_);
    const TreeLock lock(context_->tree);
    context_->tree.started = header_->started;
  } catch (const std::exception&) {
    remove_created_directories(*target_, header_->created_levels);
    throw;
  }
}

void Transaction::start_shipping() {
  const ShipperMode start = journal_ ? ShipperMode::resumed : ShipperMode::fresh;
  auto manifest_writer = std::make_unique<ManifestWriter>(context_->tree, *manifest_);
  auto shipper = std::make_unique<Shipper>(*context_, *scratch_, *manifest_writer, start, journal_.get());
  {
    // A swap lets the previous shipper be destroyed outside this block. Its destructor takes the tree's lock.
    const TreeLock lock(context_->tree);
    manifest_writer_.swap(manifest_writer);
    shipper_.swap(shipper);
  }
  if (!timeline_) timeline_ = std::make_unique<TimelineRecorder>();
  log_samples(*manifest_, timeline_->recorded().samples());
  start_reporting();
}

// A resumed transaction has another clock, and its job has ended, so it adds nothing to the timeline.
void Transaction::start_reporting() {
  manifest_writer_->start_reporting([this] {
    Statistics now = statistics();
    if (journal_) return now;
    if (const std::optional<TimelineSample> sample = timeline_->observe(since(began_), now))
      log_samples(*manifest_, {*sample});
    return now;
  });
}

Timeline Transaction::timeline() const { return timeline_->up_to(since(began_), statistics()); }

void Transaction::stop_shipping() {
  manifest_writer_->stop_reporting();
  if (ObjectStore* store = target_->object_store()) store->stop_preparing();
  TreeLock lock(context_->tree);
  shipper_->stop(lock);
  context_->tree.thaw();
}

std::string Transaction::id() const {
  const TreeLock lock(context_->tree);
  return header_->id;
}

Statistics Transaction::statistics() const {
  const TreeLock lock(context_->tree);
  Statistics statistics = shipper_->statistics();
  const ScratchUsage usage = scratch_->usage();
  statistics.scratch_bytes = usage.bytes;
  statistics.peak_scratch_bytes = usage.peak;
  statistics.reclaimed_bytes = usage.reclaimed;
  if (shared_directory_) shared_directory_->add_statistics(statistics);
  return statistics;
}

void Transaction::visit_outputs(const OutputVisitor& visit) const {
  const TreeLock lock(context_->tree);
  const OutputVisitor report = with_reported_paths(visit);
  if (has_unseeded_shared_directory()) {
    for (const Output& output : shared_directory_->outputs()) report(output);
    return;
  }
  manifest_writer_->visit_outputs(report);
}

std::vector<std::string> Transaction::direct_changes() const {
  const TreeLock lock(context_->tree);
  return context_->tree.direct_changes.paths();
}

bool Transaction::has_unused_new_target() const {
  {
    const TreeLock lock(context_->tree);
    if (header_->created_levels == 0 || context_->tree.change_count > 0) return false;
  }
  return direct_changes().empty() && (!shared_directory_ || shared_directory_->is_empty());
}

void Transaction::log_reason(const std::string& reason) {
  std::string record;
  encode_reason(reason, record);
  manifest_->append(record);
}

void Transaction::log_job_ending(JobEnding ending) {
  std::string record;
  encode(ending, record);
  manifest_->append(record);
}

// This is the prepare phase of the commit protocol. On return, all output has shipped and is synced, the
// changes are logged, and the state is `ready`. The tree stays frozen.
Plan Transaction::prepare(PrepareFor purpose) {
  Plan changes;
  {
    TreeLock lock(context_->tree);
    context_->tree.freeze(lock);
    convert_patches_to_replacements(*context_, lock);
    if (!journal_) add_shards_for_old_versions(*context_, lock);
    shipper_->drain_and_verify(lock);
    if (options_.checksums) complete_checksums(*context_, lock, *manifest_writer_);
    if (purpose == PrepareFor::checkpoint) prepare_rebase(*context_, lock, *scratch_);
    shipper_->pause(lock);
    without_lock(lock, [&] { manifest_writer_->stop_reporting(); });
    // No worker has logged the entries that were adopted.
    if (shared_directory_ && !has_unseeded_shared_directory()) manifest_writer_->record_staged();
    manifest_writer_->record_changes_without_data();
    changes = build_plan(context_->tree, header_->id);
  }
  if (has_unseeded_shared_directory()) changes = shared_directory_->build_plan(*manifest_);
  // A new mode of the target itself, such as 0555, could keep the next transaction from writing there. So
  // only the last commit sets the target's attributes.
  if (purpose == PrepareFor::checkpoint) changes.entries[0].details.reset();
  std::string records;
  encode(ProgressRecord{Timestamp::now(), statistics()}, records);
  if (!journal_) encode(std::vector{timeline().samples().back()}, records);
  encode_changes(changes, records);
  manifest_->append(records);
  retry_transient(target_->options(), [&] { manifest_->sync(); });
  manifest_->enter(ManifestState::ready);
  return changes;
}

std::vector<Branch> Transaction::branches_of(All all) {
  std::vector<Branch> branches;
  for (Transaction* transaction : all) branches.push_back({*transaction->target_, *transaction->manifest_});
  return branches;
}

OutputVisitor Transaction::with_reported_paths(const OutputVisitor& visit) const {
  return Branch{*target_, *manifest_}.with_reported_paths(visit);
}

}  // namespace canny
