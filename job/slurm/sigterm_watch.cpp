#include "job/slurm/sigterm_watch.hpp"

#include <utility>

#include "job/process/signals.hpp"
#include "job/slurm/script_signals.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr Duration query_delay = 300ms;
constexpr Duration script_check_interval = 500ms;
// A script also wakes when a background command ends. This limits the queries that such a script causes.
constexpr Duration script_check_pause = 5s;

}  // namespace

void SigtermWatch::watch_script(pid_t script) {
  script_ = script;
  script_wakeups_ = wakeups_of(script);
  script_check_at_ = Clock::now();
}

void SigtermWatch::add_to(PollSet& poll_set) const {
  poll_set.add_deadline(script_check_at_);
  if (pending_) poll_set.add_deadline(pending_->time + query_delay);
}

std::optional<Sigterm> SigtermWatch::take() {
  look();
  return pending_ && since(pending_->time) >= query_delay ? take_at_once() : std::nullopt;
}

std::optional<Sigterm> SigtermWatch::take_at_once() {
  look();
  return std::exchange(pending_, std::nullopt);
}

void SigtermWatch::look() {
  if (const unsigned seen = SignalCatcher::times_seen(SIGTERM); seen != std::exchange(sigterms_, seen))
    pending_ = {pending_ ? pending_->time : SignalCatcher::last_sigterm(), true};
  if (!has_passed(script_check_at_)) return;
  const uint64_t before = std::exchange(script_wakeups_, wakeups_of(script_));
  const bool has_woken = script_wakeups_ != before;
  if (has_woken && !pending_) pending_ = {Clock::now(), false};
  script_check_at_ = Clock::now() + (has_woken ? script_check_pause : script_check_interval);
}

}  // namespace canny
