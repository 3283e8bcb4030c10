#include "cli/driver/driver.hpp"

#include <algorithm>
#include <ctime>
#include <future>
#include <utility>

#include "cli/driver/continuation.hpp"
#include "cli/driver/earlier_transactions.hpp"
#include "cli/driver/waiting.hpp"
#include "cli/receipts/evidence.hpp"
#include "cli/report/bypassed.hpp"
#include "cli/report/output_format.hpp"
#include "cli/report/system_log.hpp"
#include "cli/report/timeline.hpp"
#include "job/capture/mount_table.hpp"
#include "job/control/watchdog.hpp"
#include "job/process/cancellation.hpp"
#include "job/text/format.hpp"
#include "job/text/print.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/process.hpp"
#include "txn/s3/configured_endpoint.hpp"
#include "txn/scratch/local_directory.hpp"

namespace canny {
namespace {

// A smaller transaction ends before the tuner has learnt anything about the best number of workers.
bool is_large_enough_for_tuning(const Statistics& statistics) {
  return statistics.entries >= 1000 || statistics.bytes >= 256 * mib;
}

std::string tuning_key(const TargetOptions& target) {
  if (!target.is_object_store()) return MountEntry::containing(target.path).key();
  return MountEntry{"s3", ObjectUrl::parse(target.path.native()).bucket}.key();
}

// Without saved output, the receipt's next step is an export, which has only what had shipped.
void add_kept_directory_to_reason(Receipt& receipt, const MultiTargetTransaction& transaction) {
  if (!receipt.saved_in.empty() ||
      (receipt.outcome != TransactionStatus::stalled && receipt.outcome != TransactionStatus::open))
    return;
  for (const Transaction* branch : transaction.branches()) {
    const LocalDirectory* local = branch->local_directory();
    const std::string kept = local != nullptr ? local->describe_kept(receipt.host) : "";
    if (!kept.empty()) receipt.reason += (receipt.reason.empty() ? "" : "; ") + kept;
  }
}

}  // namespace

CliDriver::CliDriver(const Invocation& invocation, std::vector<TransactionOptions> options,
                     PrivateNotes notes)
    : invocation_(invocation),
      writer_(options.at(0).writer),
      store_(ReceiptStore::Mode::write),
      receipt_{.job = options.front().job, .host = Owner::this_process().host, .notes = std::move(notes)} {
  if (writer_ == WriterKind::job) {
    wait_for_parent(options, invocation.settings);
    if (invocation.settings.continues && !invocation.has("hold") &&
        !options.front().target.is_object_store()) {
      receipt_.notes[continues_note] = "1";
      if (const std::optional<Receipt> earlier = publish_earlier_output(options, store_))
        receipt_.add_checkpoint({.continued = earlier->id}, earlier->statistics);
    }
  }
  review_earlier_transactions(options, store_, invocation.settings.keep_evidence);
  sweep_own_scratch(options.front().scratch);
  if (writer_ == WriterKind::job && (invocation.has("json") || invocation.has("hold"))) relay_.emplace();
  std::vector<Path> paths;
  for (TransactionOptions& branch : options) {
    const std::string file_system = tuning_key(branch.target);
    const unsigned best_workers = store_.best_workers(file_system);
    if (best_workers > 0) log::debug("{} workers were best on this file system last time", best_workers);
    tunings_.push_back({file_system, best_workers});
    branch.target.workers.hint = best_workers;
    branch.target.phase = &phase_;
    paths.push_back(branch.target.path);
  }
  receipt_.set_targets(paths);
  if (options.front().target.is_object_store()) receipt_.endpoint = configured_endpoint();
  receipt_.keep_old = options.front().keep_old;
  began_ = Clock::now();
  transaction_ = std::make_unique<MultiTargetTransaction>(std::move(options));
  receipt_.id = transaction_->id();
  receipt_.began = Timestamp::now();
  receipt_.bypassed = bypassed_files(receipt_.job, receipt_.target, std::nullopt);
  save_open_receipt();
  Watchdog::instance().set_handler({[this](const Error& cause, const std::string& job_end_reason) {
                                      return give_up(cause, job_end_reason);
                                    },
                                    [this] { return transaction_->status() == TransactionStatus::stalled; }});
}

CliDriver::~CliDriver() { Watchdog::instance().set_handler({}); }

void CliDriver::update_receipt_snapshot() {
  const MutexLock lock(snapshot_mutex_);
  receipt_snapshot_ = receipt_;
}

Receipt CliDriver::receipt_snapshot() {
  const MutexLock lock(snapshot_mutex_);
  return receipt_snapshot_;
}

void CliDriver::save_open_receipt() {
  receipt_.is_indexed = store_.save(receipt_);
  update_receipt_snapshot();
}

void CliDriver::show_progress(ProgressDisplay::Fraction fraction) {
  progress_.reset();
  if (!log::enabled(log::Level::notice)) return;
  phase_ = CommitPhase::shipping;
  progress_ = std::make_unique<ProgressDisplay>([this] { return transaction_->statistics(); },
                                                std::move(fraction), phase_);
}

void CliDriver::checkpoint(const std::string& file) {
  const MutexLock lock(end_mutex_);
  const Clock::time_point start = Clock::now();
  Receipt line = receipt_;
  line.statistics = transaction_->statistics();
  std::vector<Output> outputs;
  line.report = transaction_->checkpoint([&](const Output& output) { outputs.push_back(output); });
  receipt_.report.kept_until = std::exchange(line.report.kept_until, 0);
  line.outcome = TransactionStatus::committed;
  line.waited = since(start);
  line.reason = "checkpoint";

  receipt_.add_checkpoint({.file = file}, line.statistics);
  std::string text = describe(line);
  if (!file.empty())
    text.insert(std::min(text.find('\n'), text.size()),
                "; " + describe_cause(receipt_.checkpoints.latest.back()));
  log::notice("{}", text);
  log_to_system(line);
  store_.add_checkpoint_outputs(receipt_.id, [&](const OutputVisitor& visit) {
    for (const Output& output : outputs) {
      if (const std::optional<Output> published = line.report.as_published(output)) visit(*published);
    }
  });
  save_open_receipt();
}

void CliDriver::note_job_start() {
  unshipped_policy_ = Transaction::UnshippedOutput::save;
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  job_start_ = {now.tv_sec, static_cast<uint32_t>(now.tv_nsec)};
}

void CliDriver::note_job_end() { job_end_ = JobEnd{Clock::now(), transaction_->statistics()}; }

void CliDriver::expect_ending(const TransactionEnding& ending) {
  const MutexLock lock(end_mutex_);
  record_ending(ending);
}

void CliDriver::note_bypass(const Problem& bypass) {
  const MutexLock lock(end_mutex_);
  if (!bypasses_.emplace(bypass.path, bypass.reason).second) return;
  if (std::ranges::count(receipt_.bypassed, bypass.path, &Problem::path) == 0)
    receipt_.bypassed.push_back(bypass);
  update_receipt_snapshot();
}

// The watchdog acts on these if the target hangs.
void CliDriver::record_ending(const TransactionEnding& ending) {
  receipt_.reason = ending.reason;
  receipt_.exit_status = ending.exit_status;
  const JobEnding job_ending = invocation_.has("hold") ? JobEnding::other : ending.job_ending;
  if (job_ending != std::exchange(receipt_.job_ending, job_ending)) {
    for (Transaction* branch : transaction_->branches()) branch->log_job_ending(job_ending);
  }
  unshipped_policy_ = ending.disposition == Disposition::rollback ? Transaction::UnshippedOutput::drop
                                                                  : Transaction::UnshippedOutput::save;
  update_receipt_snapshot();
}

void CliDriver::end(const TransactionEnding& ending) {
  const MutexLock lock(end_mutex_);
  const Clock::time_point start = job_end_ ? job_end_->time : Clock::now();
  receipt_.statistics = transaction_->statistics();
  set_timeline(receipt_, transaction_->timeline());
  if (writer_ == WriterKind::job) {
    receipt_.shipped_early = job_end_ ? fraction_shipped_by(job_end_->statistics, receipt_.statistics)
                                      : shipped_fraction(receipt_.statistics);
  }

  if (writer_ == WriterKind::job)
    receipt_.bypassed = bypassed_files(receipt_.job, receipt_.target, transaction_->direct_changes());
  for (const auto& [path, reason] : bypasses_) receipt_.bypassed.push_back({path, reason});
  receipt_.unmatched_globs = ending.unmatched_globs;
  const bool holds = ending.disposition == Disposition::commit && invocation_.has("hold");
  record_ending(ending);
  try {
    if (ending.has_job_run) add_hint_if_target_unused();
    if (holds || !ending.reason.empty())
      transaction_->log_reason(ending.reason.empty() ? asked_to_hold : ending.reason);
    apply_disposition(holds ? Disposition::hold : ending.disposition);
  } catch (const std::exception& error) {
    receipt_.note_failure(error);
  }
  progress_.reset();
  receipt_.waited = since(start);
  receipt_.elapsed = since(began_);
  update_receipt_after_end();
}

void CliDriver::add_hint_if_target_unused() {
  const Transaction::All branches = transaction_->branches();
  const auto unused = std::ranges::find_if(branches, &Transaction::has_unused_new_target);
  if (unused == branches.end()) return;
  const Path target = receipt_.targets().at(unused - branches.begin());
  receipt_.hint = fmt::format(
      "the job wrote nothing to {}, which canny had to make. Is that path mistyped? If the program insists "
      "on making or removing that directory itself, use its parent {} as the target",
      escape(target.native()), escape(target.parent_path().native()));
}

// No failure here may keep the rollback from happening.
Evidence CliDriver::collect_evidence() const {
  if (!job_start_ || invocation_.settings.keep_evidence.count() == 0) return {};
  try {
    EvidenceCollector collector;
    for (const Transaction* branch : transaction_->branches())
      branch->visit_written(*job_start_, collector.visitor());
    return collector.finish();
  } catch (const std::exception& error) {
    log::debug("cannot keep evidence: {}", error.what());
    return {};
  }
}

void CliDriver::apply_disposition(Disposition disposition) {
  // A failed checkpoint may have ended the transaction already.
  if (transaction_->status() != TransactionStatus::open) {
    throw Error(ErrorKind::io, "the transaction ended early, when a checkpoint failed");
  }
  if (disposition == Disposition::rollback) {
    progress_.reset();
    const Evidence evidence = collect_evidence();
    transaction_->rollback();
    store_.save_evidence(receipt_, evidence, invocation_.settings.keep_evidence);
    return;
  }
  show_progress();
  try {
    if (disposition == Disposition::hold) {
      transaction_->hold();
    } else {
      CommitReport report = transaction_->commit(invocation_.settings.on_conflict);
      report.kept_until = std::max(report.kept_until, receipt_.report.kept_until);
      receipt_.report = std::move(report);
    }
  } catch (const std::exception& error) {
    receipt_.note_failure(error);
    // A tool's input still exists, so after Ctrl-C its output need not be kept. A job's output cannot be
    // replaced so easily, and is kept.
    const bool is_cancelled_tool =
        dynamic_cast<const Cancelled*>(&error) != nullptr && writer_ == WriterKind::tool;
    // An undo has no output of its own, and compares the target afresh when it is run again.
    const bool is_held_undo =
        receipt_.job.labels.contains(undoes_label) && transaction_->status() == TransactionStatus::held;
    if (is_cancelled_tool || is_held_undo || transaction_->has_open_branch()) transaction_->rollback();
  }
}

void CliDriver::update_receipt_after_end() {
  receipt_.outcome = transaction_->status();
  if (receipt_.outcome == TransactionStatus::stalled) receipt_.saved_in = transaction_->saved_in();
  add_kept_directory_to_reason(receipt_, *transaction_);
  if (receipt_.outcome == TransactionStatus::rolled_back) return;
  receipt_.statistics = transaction_->statistics();
  set_timeline(receipt_, transaction_->timeline());
  if (invocation_.settings.workers != 0 || receipt_.error_report) return;
  for (size_t i = 0; i < tunings_.size(); ++i) {
    const Statistics statistics = transaction_->branch(i).statistics();
    const auto workers = static_cast<unsigned>(statistics.workers);
    if (is_large_enough_for_tuning(statistics) && workers != tunings_[i].best_workers)
      store_.save_best_workers(tunings_[i].file_system, workers);
  }
}

int CliDriver::report() {
  try {
    const bool has_outputs = receipt_.outcome == TransactionStatus::committed;
    receipt_.is_indexed = store_.save(receipt_, [&](const auto& visit) {
      if (has_outputs) transaction_->visit_outputs(visit);
    });
  } catch (const std::exception& error) {
    log::debug("cannot keep a receipt: {}", error.what());
  }
  Watchdog::instance().note_outcome(receipt_.exit_status);
  print_outcome(receipt_);
  return receipt_.exit_status;
}

void CliDriver::print_outcome(const Receipt& receipt) {
  log_to_system(receipt);
  const OutputFormat format = invocation_.format();
  const bool prints_id =
      invocation_.has("hold") && receipt.outcome == TransactionStatus::held && format == OutputFormat::text;
  if (relay_) {
    relay_->stop();
    if ((prints_id || format == OutputFormat::json) && relay_->needs_newline()) print_line("");
  }
  print(receipt, format);
  if (prints_id) print_line(receipt.id);
}

// This runs on a thread of the watchdog, while the thread that drives the transaction may be at any point.
int CliDriver::give_up(const Error& cause, const std::string& job_end_reason) {
  const bool is_interrupted_tool = cancelling_signal() != 0;
  transaction_->abandon_target(is_interrupted_tool ? Transaction::UnshippedOutput::drop
                                                   : unshipped_policy_.load());
  Receipt receipt = receipt_snapshot();
  if (const std::exception_ptr first = transaction_->cause_of_stall()) {
    try {
      std::rethrow_exception(first);
    } catch (const std::exception& error) {
      receipt.note_failure(error);
    }
  } else {
    receipt.note_failure(cause);
  }
  receipt.outcome = transaction_->status();
  if (!job_end_reason.empty()) receipt.reason = job_end_reason;
  if (receipt.outcome == TransactionStatus::committed) {
    if (!job_end_reason.empty()) receipt.reason += "; checkpoint";
    receipt.error_report->hint = "once it answers, remove the hidden names with: canny recover " +
                                 shell_quote(receipt.target.string());
  }
  if (receipt.outcome == TransactionStatus::stalled) receipt.saved_in = transaction_->saved_in();
  add_kept_directory_to_reason(receipt, *transaction_);
  receipt.statistics = transaction_->statistics();
  set_timeline(receipt, transaction_->timeline());
  receipt.elapsed = std::chrono::seconds(Timestamp::now().seconds - receipt.began.seconds);

  // The user's home directory may be on the server that hangs, so save on another thread and wait only
  // briefly.
  auto save = std::make_shared<std::packaged_task<bool()>>([this, receipt] {
    const activity::CallRoleScope local(activity::CallRole::local);
    return store_.save(receipt);
  });
  std::future<bool> saved = save->get_future();
  start_thread([save] { (*save)(); }).detach();
  receipt.is_indexed = saved.wait_for(std::chrono::seconds(1)) == std::future_status::ready && saved.get();
  print_outcome(receipt);
  return receipt.exit_status;
}

int CliDriver::roll_back_after_error(const std::exception& error) {
  progress_.reset();
  receipt_.note_failure(error);
  end({.disposition = Disposition::rollback, .exit_status = receipt_.exit_status});
  return report();
}

int run_tool_transaction(const Invocation& invocation, std::vector<TransactionOptions> options,
                         const std::function<void(CliDriver&)>& write_output,
                         const std::function<void(CommitReport&)>& after_commit) {
  const std::atomic<bool>& cancelled = cancel_on_signals();
  for (TransactionOptions& branch : options) branch.target.cancel = &cancelled;
  CliDriver driver(invocation, std::move(options));
  try {
    driver.show_progress([] { return std::nullopt; });
    write_output(driver);
    if (cancelled) throw Cancelled();
  } catch (const std::exception& error) {
    // An error after a signal, such as an interrupted read from a pipe, was probably caused by the signal.
    if (cancelled) return driver.roll_back_after_error(Cancelled());
    return driver.roll_back_after_error(error);
  }
  driver.end({});
  Receipt& receipt = driver.receipt();
  if (after_commit && receipt.outcome == TransactionStatus::committed && !receipt.error_report)
    after_commit(receipt.report);
  receipt.fail_for_leftovers();
  return driver.report();
}

}  // namespace canny
