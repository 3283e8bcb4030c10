#include "cli/driver/leftovers.hpp"

#include "cli/records/lookup.hpp"
#include "cli/report/condition.hpp"
#include "cli/report/words.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

constexpr size_t most_named = 3;

bool is_earlier_attempt(const StoredTransaction& stored, const TargetOptions& target,
                        const JobDescription& job) {
  return condition_of(stored) == Condition::dead && !stored.may_be_rescued_elsewhere &&
         !slurm_job_of(job).empty() && slurm_job_of(stored.job) == slurm_job_of(job) && stored.owner &&
         stored.owner->run_id != target.run_id;
}

}  // namespace

void review_leftovers(const TargetOptions& target, const JobDescription& job, const Records& records) {
  try {
    size_t count = 0;
    for (const StoredTransaction& stored : list_transactions(target)) {
      const Condition condition = condition_of(stored);
      if (is_earlier_attempt(stored, target, job)) {
        roll_back_found(found_on(target, stored, records), Takeover::if_proven_dead);
        log::notice("rolled back {}, a dead earlier attempt of this job", stored.id);
      } else if (needs_attention(condition) && ++count <= most_named) {
        log::notice("your transaction {} of {} is {} in this target; next: {}", stored.id,
                    format_time(stored.began), name_of(condition),
                    next_command(found_on(target, stored, records)));
      }
    }
    if (count > most_named) {
      log::notice("and {} more; see: canny status {}", count - most_named, shell_word(target.path.string()));
    }
  } catch (const Error& error) {
    log::debug("cannot review the transactions in {}: {}", escape(target.path.string()), error.what());
  }
}

}  // namespace canny
