#include "cli/driver/driver.hpp"

#include <algorithm>
#include <future>

#include "cli/driver/leftovers.hpp"
#include "cli/driver/watchdog.hpp"
#include "cli/mounts.hpp"
#include "cli/process.hpp"
#include "cli/report/words.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

// A smaller transaction ends before the search for the best number of workers has learnt anything.
bool is_telling(const Statistics& statistics) {
  return statistics.entries >= 1000 || statistics.bytes >= 256 * mib;
}

}  // namespace

Driver::Driver(const Invocation& invocation, TransactionOptions options, PrivateNotes notes)
    : invocation_(invocation),
      records_(Records::Mode::write),
      file_system_(Mount::under(options.target.path).key()),
      best_workers_(records_.best_workers(file_system_)),
      receipt_{.target = options.target.path,
               .job = options.job,
               .host = Owner::this_process().host,
               .notes = std::move(notes)} {
  review_leftovers(options.target, options.job, records_);
  options.target.workers.hint = best_workers_;
  if (best_workers_ > 0) log::debug("{} workers were best on this file system last time", best_workers_);
  transaction_ = std::make_unique<Transaction>(std::move(options));
  open_receipt();
  Watchdog::instance().set_handler(
      {[this](const Error& cause, const std::string& job_fate) { return give_up(cause, job_fate); },
       [this] { return transaction_->status() == TransactionStatus::stalled; }});
}

Driver::~Driver() { Watchdog::instance().set_handler({}); }

void Driver::share_receipt() {
  const std::lock_guard lock(shared_mutex_);
  shared_receipt_ = receipt_;
}

void Driver::open_receipt() {
  receipt_ = {.id = transaction_->id(),
              .target = receipt_.target,
              .job = receipt_.job,
              .host = receipt_.host,
              .began = Timestamp::now(),
              .notes = receipt_.notes};
  receipt_.is_indexed = records_.save(receipt_);
  share_receipt();
}

void Driver::show_progress(Progress::Fraction fraction) {
  progress_.reset();
  if (!log::enabled(log::Level::notice)) return;
  progress_ = std::make_unique<Progress>([this] { return transaction_->statistics(); }, std::move(fraction));
}

void Driver::checkpoint() {
  const std::lock_guard lock(ending_);
  const Clock::time_point start = Clock::now();
  Receipt part = receipt_;
  part.statistics = transaction_->statistics();
  std::vector<Output> outputs;
  part.report = transaction_->checkpoint([&](const Output& output) { outputs.push_back(output); });
  part.standing = TransactionStatus::committed;
  part.waited = since(start);
  part.elapsed = since(std::exchange(began_, Clock::now()));
  part.reason = "checkpoint";
  records_.save(part, [&](const OutputVisitor& visit) { std::ranges::for_each(outputs, visit); });
  log::notice("{}", describe(part));
  open_receipt();
  receipt_.follows_checkpoint = true;
  share_receipt();
}

Receipt& Driver::end(const Ending& ending) {
  const std::lock_guard lock(ending_);
  const Clock::time_point start = Clock::now();
  receipt_.reason = ending.reason;
  receipt_.status = ending.status;
  receipt_.statistics = transaction_->statistics();
  if (receipt_.job.kind == "run") receipt_.shipped_early = shipped_fraction(receipt_.statistics);

  const bool holds = ending.disposition == Disposition::commit && invocation_.has("hold");
  rest_ = ending.disposition == Disposition::rollback ? Transaction::UnshippedOutput::drop
                                                      : Transaction::UnshippedOutput::save;
  share_receipt();
  try {
    dispose(holds ? Disposition::hold : ending.disposition);
  } catch (const std::exception& error) {
    receipt_.note_failure(error);
  }
  progress_.reset();
  receipt_.waited = since(start);
  receipt_.elapsed = since(began_);
  take_stock();
  return receipt_;
}

void Driver::dispose(Disposition disposition) {
  // A checkpoint that failed may have ended the transaction already.
  if (transaction_->status() != TransactionStatus::open) {
    throw Error(Failure::io, "the transaction ended early, when a checkpoint failed");
  }
  if (disposition == Disposition::rollback) {
    progress_.reset();
    transaction_->rollback();
    return;
  }
  show_progress();
  try {
    if (disposition == Disposition::hold) return transaction_->hold();
    receipt_.report = transaction_->commit(invocation_.settings.on_conflict);
  } catch (const std::exception& error) {
    receipt_.note_failure(error);
    // A tool's input still exists, so after Ctrl-C there is nothing to keep. A job's output is precious.
    const bool is_unwanted = dynamic_cast<const Cancelled*>(&error) != nullptr && receipt_.job.kind != "run";
    if (is_unwanted || transaction_->status() == TransactionStatus::open) transaction_->rollback();
  }
}

void Driver::take_stock() {
  receipt_.standing = transaction_->status();
  if (receipt_.standing == TransactionStatus::stalled) receipt_.saved_in = transaction_->saved_in();
  if (receipt_.standing == TransactionStatus::rolled_back) return;
  receipt_.statistics = transaction_->statistics();
  const auto workers = static_cast<unsigned>(receipt_.statistics.workers);
  if (invocation_.settings.workers == 0 && !receipt_.mishap && is_telling(receipt_.statistics) &&
      workers != best_workers_) {
    records_.save_best_workers(file_system_, workers);
  }
}

int Driver::report() {
  try {
    const bool has_outputs = receipt_.standing == TransactionStatus::committed;
    receipt_.is_indexed = records_.save(receipt_, [&](const auto& visit) {
      if (has_outputs) transaction_->visit_outputs(visit);
    });
  } catch (const std::exception& error) {
    log::debug("cannot keep a receipt: {}", error.what());
  }
  Watchdog::instance().note_outcome(receipt_.status);
  print_outcome(receipt_);
  return receipt_.status;
}

void Driver::print_outcome(const Receipt& receipt) const {
  const Format format = invocation_.format();
  print(receipt, format);
  if (invocation_.has("hold") && receipt.standing == TransactionStatus::held && format == Format::text)
    print_line(receipt.id);
}

// On the watchdog's thread, while the one that drives the transaction may be anywhere.
int Driver::give_up(const Error& cause, const std::string& job_fate) {
  const bool is_interrupted_tool = cancelling_signal() != 0;
  transaction_->abandon_target(is_interrupted_tool ? Transaction::UnshippedOutput::drop : rest_.load());
  Receipt receipt = (std::lock_guard(shared_mutex_), shared_receipt_);
  if (const std::exception_ptr first = transaction_->cause_of_stall()) {
    try {
      std::rethrow_exception(first);
    } catch (const std::exception& error) {
      receipt.note_failure(error);
    }
  } else {
    receipt.note_failure(cause);
  }
  receipt.standing = transaction_->status();
  if (!job_fate.empty()) receipt.reason = job_fate;
  if (receipt.standing == TransactionStatus::committed) {
    if (!job_fate.empty()) receipt.reason += "; checkpoint";
    receipt.mishap->hint =
        "once it answers, remove the hidden names with: canny recover " + shell_word(receipt.target.string());
  }
  if (receipt.standing == TransactionStatus::stalled) receipt.saved_in = transaction_->saved_in();
  receipt.statistics = transaction_->statistics();
  receipt.elapsed = std::chrono::seconds(Timestamp::now().seconds - receipt.began.seconds);

  // The user's home may be on the same server.
  auto save = std::make_shared<std::packaged_task<bool()>>([this, receipt] {
    const activity::RoleScope local(activity::Role::local);
    return records_.save(receipt);
  });
  std::future<bool> saved = save->get_future();
  start_thread([save] { (*save)(); }).detach();
  receipt.is_indexed = saved.wait_for(std::chrono::seconds(1)) == std::future_status::ready && saved.get();
  print_outcome(receipt);
  return receipt.status;
}

int Driver::finish(const Ending& ending) {
  end(ending);
  return report();
}

int Driver::abandon(const std::exception& error) {
  progress_.reset();
  receipt_.note_failure(error);
  return finish({.disposition = Disposition::rollback, .status = receipt_.status});
}

int transact(const Invocation& invocation, TransactionOptions options,
             const std::function<void(Driver&)>& stage,
             const std::function<void(CommitReport&)>& after_commit) {
  const std::atomic<bool>& cancelled = cancel_on_signals();
  options.target.cancel = &cancelled;
  Driver driver(invocation, std::move(options));
  try {
    driver.show_progress([] { return std::nullopt; });
    stage(driver);
    if (cancelled) throw Cancelled();
  } catch (const std::exception& error) {
    // Whatever failed after a signal, such as a read from a pipe, probably failed because of it.
    return cancelled ? driver.abandon(Cancelled()) : driver.abandon(error);
  }
  Receipt& receipt = driver.end();
  if (after_commit && receipt.standing == TransactionStatus::committed && !receipt.mishap)
    after_commit(receipt.report);
  receipt.fail_for_leftovers();
  return driver.report();
}

}  // namespace canny
