#include "cli/driver/waiting.hpp"

#include <algorithm>
#include <thread>

#include "cli/receipts/receipt_store.hpp"
#include "job/process/environment.hpp"
#include "job/protocol/variables.hpp"
#include "job/slurm/job_identity.hpp"
#include "job/text/format.hpp"
#include "job/text/parse.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

// Each look may ask Slurm's controller, and a whole array may be waiting. So the looks become rarer.
constexpr Duration min_pause = 100ms;
constexpr Duration max_pause = 10s;

Duration longest_wait(const Settings& settings) {
  const auto end = static_cast<int64_t>(parse_number(own_job_info().field("EndTime")));
  if (end == 0) return settings.wait_for_parent;
  const std::chrono::seconds time_left(std::max<int64_t>(0, end - Timestamp::now().seconds));
  return std::min(settings.wait_for_parent, time_left / 4);
}

void pause(const TargetOptions& target, Duration duration) {
  for (const Clock::time_point end = Clock::now() + duration; Clock::now() < end;) {
    if (target.cancelled()) throw Cancelled();
    std::this_thread::sleep_for(min_pause);
  }
}

// Without the plugin, the job has simply inherited its parent's variable.
std::optional<std::string> parent_id() {
  std::optional<std::string> id = environment_value(protocol::parent_variable);
  if (!id) id = environment_value(protocol::id_variable);
  if (!id || transaction_id_of(manifest_directory_name(*id)) != *id) return std::nullopt;
  return transaction_of_interval(*id);
}

// The new transaction will report any error of the target.
std::optional<StoredTransaction> try_to_find(const TargetOptions& target, const std::string& id) {
  try {
    return find_stored_transaction(target, id);
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    return std::nullopt;
  }
}

}  // namespace

bool is_at_work(const StoredTransaction& stored) { return stored.owner && stored.liveness != Liveness::dead; }

std::optional<StoredTransaction> wait_until_ended(const TargetOptions& target,
                                                  const StoredTransaction& stored,
                                                  const std::string& description, Duration limit) {
  if (limit == Duration{}) return stored;
  log::notice("waiting up to {} for {} to end", format_duration(limit), description);
  std::optional<StoredTransaction> now = stored;
  for (const Clock::time_point start = Clock::now(); now && is_at_work(*now) && since(start) < limit;) {
    pause(target, std::min(std::clamp(since(start) / 8, min_pause, max_pause), limit - since(start)));
    // An error says nothing about the transaction, unless the target itself is gone.
    ignore_io_error([&] {
      if (!ignore_missing([&] { now = find_stored_transaction(target, stored.id); })) now.reset();
    });
  }
  return now;
}

void wait_for_parent(const std::vector<TransactionOptions>& targets, const Settings& settings) {
  const std::string own_job = slurm_job_of(targets.front().job);
  const std::optional<std::string> id = parent_id();
  if (!id || own_job.empty()) return;
  for (const TransactionOptions& options : targets) {
    std::optional<StoredTransaction> parent = try_to_find(options.target, *id);
    // A transaction of this same Slurm job encloses the command, and so ends only after it.
    if (!parent || !is_at_work(*parent) || slurm_job_of(parent->job) == own_job) continue;
    parent = wait_until_ended(options.target, *parent,
                              fmt::format("transaction {}, which submitted this job,", *id),
                              longest_wait(settings));
    if (parent && is_at_work(*parent) && settings.wait_for_parent > 0s) {
      log::warning(
          "transaction {}, which submitted this job, has not ended, so the job starts without the "
          "output that it has yet to commit; see --wait-for-parent, and sbatch's --dependency",
          *id);
    }
    return;
  }
}

}  // namespace canny
