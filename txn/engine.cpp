#include "txn/engine.hpp"

#include <cerrno>
#include <thread>

#include "txn/base/activity.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/new_target.hpp"
#include "txn/publish/publisher.hpp"
#include "txn/publish/target_location.hpp"
#include "txn/ship/plan_builder.hpp"
#include "txn/snapshot/save_output.hpp"
#include "txn/tree/rebase.hpp"

namespace canny {
namespace {

ManifestHeader header_for(const TransactionOptions& options, const std::string& id, const Path& scratch) {
  ManifestHeader header{id.empty() ? new_transaction_id() : id, Timestamp::now(), options.job,
                        Owner::this_process().host, scratch.native()};
  header.has_shared_directory = options.has_shared_directory;
  if (options.rescue) {
    header.rescue = (*options.rescue / ("canny-" + header.id)).native();
    header.rescue_inode = rescue_parent_inode_number(header.rescue);
  }
  return header;
}

TransactionStatus status_in(State state) {
  if (state == State::open || state == State::stalled || state == State::dropped)
    return TransactionStatus::open;
  if (state == State::ready) return TransactionStatus::held;
  return is_half_published(state) ? TransactionStatus::half_published : TransactionStatus::committed;
}

}  // namespace

Engine::Engine(TransactionOptions options)
    : options_(std::move(options)), header_(header_for(options_, options_.id, {})) {
  scratch_ = std::make_unique<Scratch>(options_.scratch / ("canny-" + header_.id), options_.scratch_limit,
                                       Scratch::Start::create);
  header_.scratch = scratch_->path().native();
  // A neighbour's rollback may remove the empty target, or its recovery the manifest's empty directory.
  for (int tries_left = 5; manifest_ == nullptr; --tries_left) {
    try {
      open_target_and_manifest();
    } catch (const IoError& error) {
      if (error.code() != ENOENT || tries_left == 0) throw;
    }
  }
  start_shipping(Shipper::Start::fresh);
  try {
    if (options_.has_shared_directory) shared_directory_ = SharedDirectory::make(*target_, header_.id);
  } catch (const std::exception&) {
    rollback();
    throw;
  }
}

void Engine::open_target_and_manifest() {
  header_.made_levels = make_target(options_.target, options_.umask);
  retry_transient(options_.target, [&] { own_target_ = std::make_unique<OpenTarget>(options_.target); });
  target_ = own_target_.get();
  try {
    wait_for_commits(*target_);
    Attributes root;
    retry_transient(options_.target, [&] { root = target_->root().metadata().stat(); });
    own_manifest_ = std::make_unique<Manifest>(*target_, header_);
    manifest_ = own_manifest_.get();
    header_ = manifest_->header();
    context_ = std::make_unique<TreeContext>(*target_, root, options_);
    context_->tree.started = header_.started;
    workspace_ = std::make_unique<Workspace>(*context_);
  } catch (const std::exception&) {
    remove_made_directories(*target_, header_.made_levels);
    throw;
  }
}

Engine::Engine(OpenTarget& target, Manifest& manifest, ManifestHeader header, const Path& saved_in)
    : options_{.target = target.options()},
      header_(std::move(header)),
      target_(&target),
      scratch_(std::make_unique<Scratch>(saved_in, std::nullopt, Scratch::Start::resume)),
      context_(std::make_unique<TreeContext>(target, Attributes{.mode = S_IFDIR}, options_)),
      manifest_(&manifest),
      status_(TransactionStatus::stalled),
      saved_in_(saved_in) {
  load_saved_output(*scratch_, header_.id, context_->tree);
  shared_directory_ = SharedDirectory::find(target, header_.id);
  if (header_.has_shared_directory && !shared_directory_) throw DataLoss({Problem{".", lost_new_version}});
  journal_ = std::make_unique<SnapshotJournal>(context_->tree, header_.id, *scratch_);
  start_shipping(Shipper::Start::resumed);
  // The target may have refused the last records too.
  const TreeLock lock = context_->tree.lock();
  manifest_writer_->record_staged();
}

Engine::~Engine() {
  try {
    if (status_ == TransactionStatus::open) rollback();
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
  manifest_writer_->stop_reporting();
}

void Engine::start_shipping(Shipper::Start start) {
  auto manifest_writer = std::make_unique<ManifestWriter>(context_->tree, *manifest_);
  auto shipper = std::make_unique<Shipper>(*context_, *scratch_, *manifest_writer, start, journal_.get());
  {
    const TreeLock lock = context_->tree.lock();
    manifest_writer_.swap(manifest_writer);
    shipper_.swap(shipper);
  }
  manifest_writer_->start_reporting([this] { return statistics(); });
}

void Engine::stop_shipping() {
  manifest_writer_->stop_reporting();
  TreeLock lock = context_->tree.lock();
  shipper_->stop(lock);
  context_->tree.thaw();
}

std::string Engine::id() {
  const TreeLock lock = context_->tree.lock();
  return header_.id;
}

Path Engine::saved_in() {
  const TreeLock lock = context_->tree.lock();
  return saved_in_;
}

std::exception_ptr Engine::cause_of_stall() {
  const TreeLock lock = context_->tree.lock();
  return cause_of_stall_;
}

Statistics Engine::statistics() {
  const TreeLock lock = context_->tree.lock();
  Statistics statistics = shipper_->statistics();
  const ScratchUsage usage = scratch_->usage();
  statistics.scratch_bytes = usage.bytes;
  statistics.peak_scratch_bytes = usage.peak;
  statistics.reclaimed_bytes = usage.reclaimed;
  if (shared_directory_) shared_directory_->add_to(statistics);
  return statistics;
}

void Engine::visit_outputs(const OutputVisitor& visit) {
  const TreeLock lock = context_->tree.lock();
  if (shared_directory_) {
    for (const Output& output : shared_directory_->outputs()) visit(output);
    return;
  }
  manifest_writer_->visit_outputs(visit);
}

Plan Engine::prepare(Purpose purpose) {
  Plan changes;
  {
    TreeLock lock = context_->tree.lock();
    context_->tree.freeze(lock);
    convert_patches_to_replacements(*context_, lock);
    shipper_->drain_and_verify(lock);
    if (purpose == Purpose::checkpoint) prepare_rebase(*context_, lock, *scratch_);
    shipper_->pause(lock);
    manifest_writer_->record_changes_without_data();
    changes = build_plan(context_->tree, header_.id);
  }
  if (shared_directory_) changes = shared_directory_->gather(*manifest_);
  // The target's own mode might shut the next transaction out, so it waits for the last commit.
  if (purpose == Purpose::checkpoint) changes.entries[0].details.reset();
  manifest_writer_->stop_reporting();
  std::string records;
  encode(ProgressRecord{Timestamp::now(), statistics()}, records);
  encode_changes(changes, records);
  manifest_->append(records);
  retry_transient(target_->options(), [&] { manifest_->sync(); });
  manifest_->enter(State::ready);
  return changes;
}

Plan Engine::prepare_or_stall() {
  try {
    Plan changes = prepare(Purpose::end);
    stop_shipping();
    status_ = TransactionStatus::held;
    if (!saved_in().empty()) delete_saved_output(saved_in(), header_.id);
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
    stop_shipping();
    keep_what_has_shipped();
    throw;
  }
}

// The output is saved first, since any call to the target may hang.
void Engine::stall() {
  {
    TreeLock lock = context_->tree.lock();
    cause_of_stall_ = std::current_exception();
    save_the_rest(lock);
  }
  stop_shipping();
  if (status_ != TransactionStatus::stalled) return keep_what_has_shipped();
  sync_staged_directories();
  release_as_stalled();
}

void Engine::save_the_rest(TreeLock& lock) {
  shipper_->stop_within(lock, std::chrono::milliseconds(300));
  if (std::exchange(has_saved_, true) || !is_worth_saving(context_->tree)) return;
  try {
    saved_in_ = save_output(context_->tree, header_, *scratch_, target_->this_process());
    status_ = TransactionStatus::stalled;
  } catch (const Error& error) {
    log::warning("cannot keep the output that has not shipped: {}", error.what());
  }
}

// The snapshot counts on the renames so far, and a power cut must not take them back.
void Engine::sync_staged_directories() {
  TreeLock lock = context_->tree.lock();
  try {
    context_->tree.for_each([&](const Inode& inode) {
      if (inode.dir && inode.dir->staged.needs_sync && (inode.is_old() || inode.staging.location))
        ignore_missing([&] {
          context_->opener.in_directory(lock, inode.id, [](const Directory& directory) { directory.sync(); });
        });
    });
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
}

// It can never be committed, but it may be most of a job's result. A tool's input still exists.
void Engine::keep_what_has_shipped() {
  if (options_.writer == WriterKind::job && status_ == TransactionStatus::open) release_as_stalled();
}

void Engine::release_as_stalled() {
  status_ = TransactionStatus::stalled;
  try {
    manifest_->sync();
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
  try {
    manifest_->release(manifest_->state() == State::ready ? State::ready : State::stalled);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

void Engine::abandon_target(Transaction::Rest rest) {
  activity::stop_all_calls();
  TreeLock lock = context_->tree.lock();
  if (status_ == TransactionStatus::rolled_back && manifest_->state() != State::dropped)
    status_ = TransactionStatus::open;
  if (status_ != TransactionStatus::open && status_ != TransactionStatus::held) return;
  status_ = status_in(manifest_->state());
  if (status_ == TransactionStatus::open && rest == Transaction::Rest::save) save_the_rest(lock);
}

void Engine::update_status_after_failure() {
  const bool is_ours = manifest_->presence() == ManifestPresence::present ||
                       manifest_->presence() == ManifestPresence::deleted;
  status_ = is_ours ? status_in(manifest_->state()) : TransactionStatus::taken_over;
}

CommitReport Engine::publish(const Plan& changes, OnConflict on_conflict) {
  try {
    if (manifest_writer_->is_ownership_in_doubt()) {
      throw Error(
          Failure::busy, fmt::format("the manifest of transaction {} was deleted while it ran", header_.id),
          "that may have been a `canny rollback --force`, so the output is published only if you commit it");
    }
    CommitReport report = canny::commit(*target_, *manifest_, changes, on_conflict);
    status_ = TransactionStatus::committed;
    return report;
  } catch (const std::exception&) {
    update_status_after_failure();
    throw;
  }
}

CommitReport Engine::commit(OnConflict on_conflict) {
  const Plan changes = prepare_or_stall();
  try {
    CommitReport report = publish(changes, on_conflict);
    scratch_->remove_if_empty();  // It may lie in a directory that `cp --move` is about to remove.
    return report;
  } catch (const std::exception&) {
    release_ownership(*manifest_);
    // Without its manifest the output is not held, but it can still be exported.
    if (manifest_->presence() == ManifestPresence::deleted && status_ == TransactionStatus::held) {
      status_ = TransactionStatus::open;
      stall();
    }
    throw;
  }
}

void Engine::hold() {
  // A job past its time limit may be killed before the backlog has shipped. Recovery keeps this state.
  try {
    if (options_.writer == WriterKind::job) manifest_->enter(State::stalled);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  prepare_or_stall();
  manifest_->release(State::ready);
  require_in_place(*target_, header_.id);
}

void Engine::rollback() {
  stop_shipping();
  require_allowed_change(header_.id, manifest_->state(), State::dropped);
  const TransactionStatus before = status_.exchange(TransactionStatus::rolled_back);
  if (before == TransactionStatus::stalled && !saved_in().empty())
    delete_saved_output(saved_in(), header_.id);
  ManifestContents contents{.header = header_};
  {
    const TreeLock lock = context_->tree.lock();
    contents.directories = manifest_writer_->directories();
  }
  try {
    if (!is_target_deleted(*target_)) drop(*target_, *manifest_, contents);
  } catch (const std::exception&) {
    if (manifest_->state() != State::dropped) update_status_after_failure();
    release_ownership(*manifest_);
    throw;
  }
}

CommitReport Engine::checkpoint(const OutputVisitor& visit) {
  // The next manifest comes first, so that once this commit is done nothing stops the job from going on.
  ManifestHeader header = header_for(options_, {}, scratch_->path());
  header.started = header_.started;
  auto next = std::make_unique<Manifest>(*target_, header);
  CommitReport report;
  try {
    report = publish(prepare(Purpose::checkpoint), OnConflict::fail);
  } catch (const std::exception&) {
    go_on_after_failed_checkpoint(*next);
    throw;
  }
  {
    TreeLock lock = context_->tree.lock();
    shipper_->stop(lock);
    if (visit) manifest_writer_->visit_outputs(visit);
    rebase(*context_, lock);
    header_ = next->header();
    own_manifest_.swap(next);
    manifest_ = own_manifest_.get();
    status_ = TransactionStatus::open;
  }
  start_shipping(Shipper::Start::fresh);
  const TreeLock lock = context_->tree.lock();
  context_->tree.thaw();
  return report;
}

void Engine::go_on_after_failed_checkpoint(Manifest& unused) {
  try {
    unused.destroy();
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
  try {
    if (status_ == TransactionStatus::open || status_ == TransactionStatus::held) {
      manifest_->enter(State::open);
      status_ = TransactionStatus::open;
    }
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
  if (status_ != TransactionStatus::open) {
    release_ownership(*manifest_);
    return stop_shipping();
  }
  manifest_writer_->stop_reporting();
  manifest_writer_->start_reporting([this] { return statistics(); });
  const TreeLock lock = context_->tree.lock();
  shipper_->resume();
  context_->tree.thaw();
}

}  // namespace canny
