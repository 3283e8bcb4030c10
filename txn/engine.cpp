#include "txn/engine.hpp"

#include <cerrno>

#include "txn/base/log.hpp"
#include "txn/base/names.hpp"
#include "txn/commit/changes.hpp"
#include "txn/commit/lock.hpp"
#include "txn/commit/new_target.hpp"
#include "txn/stall/keep.hpp"
#include "txn/tree/rebase.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

Header header_for(const TransactionOptions& options, const Path& scratch) {
  Header header{new_transaction_id(), Timestamp::now(), options.job, Owner::this_process().host,
                scratch.native()};
  if (options.rescue) header.rescue = (*options.rescue / ("canny-" + header.id)).native();
  return header;
}

Standing standing_in(State state) {
  if (state == State::ready) return Standing::held;
  return is_half_published(state) ? Standing::half_published : Standing::committed;
}

}  // namespace

Engine::Engine(TransactionOptions options) : options_(std::move(options)), header_(header_for(options_, {})) {
  if (!options_.id.empty()) header_.id = options_.id;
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
  header_.made_levels = make_target(options_.target, ACCESSPERMS & ~options_.umask);
  persist(options_.target, [&] { own_site_ = std::make_unique<Site>(options_.target); });
  site_ = own_site_.get();
  try {
    wait_for_commits(*site_);
    Attributes root;
    persist(options_.target, [&] { root = site_->root().inode().stat(); });
    own_manifest_ = std::make_unique<Manifest>(*site_, header_);
    manifest_ = own_manifest_.get();
    model_ = std::make_unique<Model>(*site_, root, options_);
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
      attempt_(CommitAttempt::later),
      kept_in_(kept_in) {
  load_kept(*scratch_, header_.id, model_->tree);
  stage_ = Stage::find(site, header_.id);
  // Shipping can be repeated from the same snapshot after a crash, but renaming and removing cannot.
  bool rearranges = false;
  model_->tree.for_each([&](const Node& node) {
    const Step step = next_order(model_->tree, node, {header_.id, true}).step;
    rearranges = rearranges || step == Step::move || (step == Step::remove && !node.staging.is_unsure);
  });
  if (rearranges) invalidate_kept(*scratch_, header_.id, model_->tree);
  start_shipping(Shipper::Start::resumed);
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
  auto shipper = std::make_unique<Shipper>(*model_, *scratch_, *logbook, start);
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
    shipper_->drain(lock);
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
    if (!kept_in_.empty()) discard_kept(kept_in_, header_.id);
    return changes;
  } catch (const IoError&) {
    stall();
    throw;
  } catch (const Cancelled&) {
    if (options_.writer == Writer::job) stall();
    throw;
  } catch (const std::exception&) {
    stop_shipping();
    keep_what_has_shipped();
    throw;
  }
}

void Engine::stall() {
  stop_shipping();
  try {
    const TreeLock lock = model_->tree.lock();
    if (!is_worth_keeping(model_->tree)) return;
    kept_in_ = keep_output(model_->tree, header_, *scratch_);
  } catch (const Error& error) {
    log::warning("cannot keep the output that has not shipped: {}", error.what());
    return keep_what_has_shipped();
  }
  release_as_stalled();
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

CommitReport Engine::publish(const Plan& changes, OnConflict on_conflict) {
  try {
    CommitReport report = canny::commit(*site_, *manifest_, changes, on_conflict, attempt_);
    standing_ = Standing::committed;
    return report;
  } catch (const std::exception&) {
    standing_ = standing_in(manifest_->state());
    attempt_ = CommitAttempt::later;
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
    throw;
  }
}

void Engine::hold() {
  // A job past its time limit may be killed before the backlog has shipped. Recovery keeps this state.
  try {
    if (options_.writer == Writer::job) manifest_->enter(State::stalled);
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
  prepare_or_stall();
  manifest_->release(State::ready);
}

void Engine::rollback() {
  stop_shipping();
  const Standing before = standing_.exchange(Standing::rolled_back);
  if (before == Standing::stalled && !kept_in_.empty()) discard_kept(kept_in_, header_.id);
  ManifestContents contents{.header = header_};
  {
    const TreeLock lock = model_->tree.lock();
    contents.directories = logbook_->directories();
  }
  try {
    drop(*site_, *manifest_, contents);
  } catch (const std::exception&) {
    give_up(*manifest_);
    throw;
  }
}

CommitReport Engine::checkpoint(const OutputVisitor& visit) {
  // The next manifest comes first, so that once this commit is done nothing stops the job from going on.
  Header header = header_for(options_, scratch_->path());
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
    header_ = std::move(header);
  }
  own_manifest_.swap(next);
  manifest_ = own_manifest_.get();
  attempt_ = CommitAttempt::first;
  standing_ = Standing::open;
  start_shipping(Shipper::Start::fresh);
  const TreeLock lock = model_->tree.lock();
  model_->tree.thaw();
  return report;
}

void Engine::go_on_after_failed_checkpoint(Manifest& unused) {
  try {
    if (standing_ == Standing::open || standing_ == Standing::held) {
      manifest_->enter(State::open);
      standing_ = Standing::open;
    }
    unused.destroy();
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
