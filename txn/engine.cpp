#include "txn/engine.hpp"

#include <cerrno>
#include <thread>

#include "txn/base/activity.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/commit/changes.hpp"
#include "txn/commit/location.hpp"
#include "txn/commit/lock.hpp"
#include "txn/commit/new_target.hpp"
#include "txn/commit/publisher.hpp"
#include "txn/stall/keep.hpp"
#include "txn/tree/rebase.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

Header header_for(const TransactionOptions& options, const std::string& id, const Path& scratch) {
  Header header{id.empty() ? new_transaction_id() : id, Timestamp::now(), options.job,
                Owner::this_process().host, scratch.native()};
  header.has_stage = options.has_stage;
  if (options.rescue) {
    header.rescue = (*options.rescue / ("canny-" + header.id)).native();
    header.rescue_inode = inode_of_rescue(header.rescue);
  }
  return header;
}

Standing standing_in(State state) {
  if (state == State::open || state == State::stalled || state == State::dropped) return Standing::open;
  if (state == State::ready) return Standing::held;
  return is_half_published(state) ? Standing::half_published : Standing::committed;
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
      open_site_and_manifest();
    } catch (const IoError& error) {
      if (error.code() != ENOENT || tries_left == 0) throw;
    }
  }
  start_shipping(Shipper::Start::fresh);
  try {
    if (options_.has_stage) stage_ = Stage::make(*site_, header_.id);
  } catch (const std::exception&) {
    rollback();
    throw;
  }
}

void Engine::open_site_and_manifest() {
  header_.made_levels = make_target(options_.target, options_.umask);
  persist(options_.target, [&] { own_site_ = std::make_unique<Site>(options_.target); });
  site_ = own_site_.get();
  try {
    wait_for_commits(*site_);
    Attributes root;
    persist(options_.target, [&] { root = site_->root().inode().stat(); });
    own_manifest_ = std::make_unique<Manifest>(*site_, header_);
    manifest_ = own_manifest_.get();
    header_ = manifest_->header();
    model_ = std::make_unique<Model>(*site_, root, options_);
    model_->tree.started = header_.started;
    workspace_ = std::make_unique<Workspace>(*model_);
  } catch (const std::exception&) {
    remove_made_directories(*site_, header_.made_levels);
    throw;
  }
}

Engine::Engine(Site& site, Manifest& manifest, Header header, const Path& kept_in)
    : options_{.target = site.target()},
      header_(std::move(header)),
      site_(&site),
      scratch_(std::make_unique<Scratch>(kept_in, std::nullopt, Scratch::Start::resume)),
      model_(std::make_unique<Model>(site, Attributes{.mode = S_IFDIR}, options_)),
      manifest_(&manifest),
      standing_(Standing::stalled),
      kept_in_(kept_in) {
  load_kept(*scratch_, header_.id, model_->tree);
  stage_ = Stage::find(site, header_.id);
  if (header_.has_stage && !stage_) throw DataLoss({Problem{".", lost_new_version}});
  journal_ = std::make_unique<SnapshotJournal>(model_->tree, header_.id, *scratch_);
  start_shipping(Shipper::Start::resumed);
  // The target may have refused the last records too.
  const TreeLock lock = model_->tree.lock();
  logbook_->record_staged();
}

Engine::~Engine() {
  try {
    if (standing_ == Standing::open) rollback();
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
  logbook_->fall_silent();
}

void Engine::start_shipping(Shipper::Start start) {
  auto logbook = std::make_unique<Logbook>(model_->tree, *manifest_);
  auto shipper = std::make_unique<Shipper>(*model_, *scratch_, *logbook, start, journal_.get());
  {
    const TreeLock lock = model_->tree.lock();
    logbook_.swap(logbook);
    shipper_.swap(shipper);
  }
  logbook_->report_regularly([this] { return statistics(); });
}

void Engine::stop_shipping() {
  logbook_->fall_silent();
  TreeLock lock = model_->tree.lock();
  shipper_->stop(lock);
  model_->tree.thaw();
}

std::string Engine::id() {
  const TreeLock lock = model_->tree.lock();
  return header_.id;
}

Path Engine::kept_in() {
  const TreeLock lock = model_->tree.lock();
  return kept_in_;
}

std::exception_ptr Engine::cause_of_stall() {
  const TreeLock lock = model_->tree.lock();
  return cause_of_stall_;
}

Statistics Engine::statistics() {
  const TreeLock lock = model_->tree.lock();
  Statistics statistics = shipper_->statistics();
  const ScratchUsage usage = scratch_->usage();
  statistics.scratch_bytes = usage.bytes;
  statistics.peak_scratch_bytes = usage.peak;
  statistics.reclaimed_bytes = usage.reclaimed;
  if (stage_) stage_->add_to(statistics);
  return statistics;
}

void Engine::visit_outputs(const OutputVisitor& visit) {
  const TreeLock lock = model_->tree.lock();
  if (stage_) {
    for (const Output& output : stage_->outputs()) visit(output);
    return;
  }
  logbook_->visit_outputs(visit);
}

Plan Engine::prepare(Purpose purpose) {
  Plan changes;
  {
    TreeLock lock = model_->tree.lock();
    model_->tree.freeze(lock);
    absorb_originals(*model_, lock);
    shipper_->drain_and_verify(lock);
    if (purpose == Purpose::checkpoint) prepare_rebase(*model_, lock, *scratch_);
    shipper_->hold_still(lock);
    logbook_->record_the_rest();
    changes = collect_changes(model_->tree, header_.id);
  }
  if (stage_) changes = stage_->gather(*manifest_);
  // The target's own mode might shut the next transaction out, so it waits for the last commit.
  if (purpose == Purpose::checkpoint) changes.entries[0].details.reset();
  logbook_->fall_silent();
  std::string records;
  encode(ProgressRecord{Timestamp::now(), statistics()}, records);
  encode_changes(changes, records);
  manifest_->append(records);
  persist(site_->target(), [&] { manifest_->sync(); });
  manifest_->enter(State::ready);
  return changes;
}

Plan Engine::prepare_or_stall() {
  try {
    Plan changes = prepare(Purpose::end);
    stop_shipping();
    standing_ = Standing::held;
    if (!kept_in().empty()) discard_kept(kept_in(), header_.id);
    return changes;
  } catch (const IoError&) {
    stall();
    throw;
  } catch (const Cancelled&) {
    if (options_.writer == Writer::job) stall();
    throw;
  } catch (const Error&) {
    if (manifest_->presence() == Presence::taken_over) {
      stop_shipping();
      standing_ = Standing::taken_over;
    } else if (options_.writer == Writer::job) {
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
    TreeLock lock = model_->tree.lock();
    cause_of_stall_ = std::current_exception();
    save_the_rest(lock);
  }
  stop_shipping();
  if (standing_ != Standing::stalled) return keep_what_has_shipped();
  sync_staged_directories();
  release_as_stalled();
}

void Engine::save_the_rest(TreeLock& lock) {
  shipper_->stop_within(lock, std::chrono::milliseconds(300));
  if (std::exchange(has_saved_, true) || !is_worth_keeping(model_->tree)) return;
  try {
    kept_in_ = keep_output(model_->tree, header_, *scratch_, site_->me());
    standing_ = Standing::stalled;
  } catch (const Error& error) {
    log::warning("cannot keep the output that has not shipped: {}", error.what());
  }
}

// The snapshot counts on the renames so far, and a power cut must not take them back.
void Engine::sync_staged_directories() {
  TreeLock lock = model_->tree.lock();
  try {
    model_->tree.for_each([&](const Node& node) {
      if (node.folder && node.folder->needs_sync && (node.is_old() || node.staging.place))
        unless_gone([&] {
          model_->locator.in_directory(lock, node.id, [](const Directory& directory) { directory.sync(); });
        });
    });
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
}

// It can never be committed, but it may be most of a job's result. A tool's input still exists.
void Engine::keep_what_has_shipped() {
  if (options_.writer == Writer::job && standing_ == Standing::open) release_as_stalled();
}

void Engine::release_as_stalled() {
  standing_ = Standing::stalled;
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
  TreeLock lock = model_->tree.lock();
  if (standing_ == Standing::rolled_back && manifest_->state() != State::dropped) standing_ = Standing::open;
  if (standing_ != Standing::open && standing_ != Standing::held) return;
  standing_ = standing_in(manifest_->state());
  if (standing_ == Standing::open && rest == Transaction::Rest::save) save_the_rest(lock);
}

void Engine::note_standing_after_failure() {
  const bool is_ours =
      manifest_->presence() == Presence::present || manifest_->presence() == Presence::deleted;
  standing_ = is_ours ? standing_in(manifest_->state()) : Standing::taken_over;
}

CommitReport Engine::publish(const Plan& changes, OnConflict on_conflict) {
  try {
    if (logbook_->is_ownership_in_doubt()) {
      throw Error(
          Failure::busy, fmt::format("the manifest of transaction {} was deleted while it ran", header_.id),
          "that may have been a `canny rollback --force`, so the output is published only if you commit it");
    }
    CommitReport report = canny::commit(*site_, *manifest_, changes, on_conflict);
    standing_ = Standing::committed;
    return report;
  } catch (const std::exception&) {
    note_standing_after_failure();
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
    give_up(*manifest_);
    // Without its manifest the output is not held, but it can still be exported.
    if (manifest_->presence() == Presence::deleted && standing_ == Standing::held) {
      standing_ = Standing::open;
      stall();
    }
    throw;
  }
}

void Engine::hold() {
  // A job past its time limit may be killed before the backlog has shipped. Recovery keeps this state.
  try {
    if (options_.writer == Writer::job) manifest_->enter(State::stalled);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  prepare_or_stall();
  manifest_->release(State::ready);
  require_in_place(*site_, header_.id);
}

void Engine::rollback() {
  stop_shipping();
  require_allowed_change(header_.id, manifest_->state(), State::dropped);
  const Standing before = standing_.exchange(Standing::rolled_back);
  if (before == Standing::stalled && !kept_in().empty()) discard_kept(kept_in(), header_.id);
  ManifestContents contents{.header = header_};
  {
    const TreeLock lock = model_->tree.lock();
    contents.directories = logbook_->directories();
  }
  try {
    if (!is_target_deleted(*site_)) drop(*site_, *manifest_, contents);
  } catch (const std::exception&) {
    if (manifest_->state() != State::dropped) note_standing_after_failure();
    give_up(*manifest_);
    throw;
  }
}

CommitReport Engine::checkpoint(const OutputVisitor& visit) {
  // The next manifest comes first, so that once this commit is done nothing stops the job from going on.
  Header header = header_for(options_, {}, scratch_->path());
  header.started = header_.started;
  auto next = std::make_unique<Manifest>(*site_, header);
  CommitReport report;
  try {
    report = publish(prepare(Purpose::checkpoint), OnConflict::fail);
  } catch (const std::exception&) {
    go_on_after_failed_checkpoint(*next);
    throw;
  }
  {
    TreeLock lock = model_->tree.lock();
    shipper_->stop(lock);
    if (visit) logbook_->visit_outputs(visit);
    rebase(*model_, lock);
    header_ = next->header();
    own_manifest_.swap(next);
    manifest_ = own_manifest_.get();
    standing_ = Standing::open;
  }
  start_shipping(Shipper::Start::fresh);
  const TreeLock lock = model_->tree.lock();
  model_->tree.thaw();
  return report;
}

void Engine::go_on_after_failed_checkpoint(Manifest& unused) {
  try {
    unused.destroy();
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
  try {
    if (standing_ == Standing::open || standing_ == Standing::held) {
      manifest_->enter(State::open);
      standing_ = Standing::open;
    }
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
  if (standing_ != Standing::open) {
    give_up(*manifest_);
    return stop_shipping();
  }
  logbook_->fall_silent();
  logbook_->report_regularly([this] { return statistics(); });
  const TreeLock lock = model_->tree.lock();
  shipper_->go_on();
  model_->tree.thaw();
}

}  // namespace canny
