#include "cli/job/relay.hpp"

#include <unistd.h>

#include <csignal>
#include <utility>

#include "cli/helper.hpp"

namespace canny {

void Relay::note(Recipient recipient, int number) {
  Tally& tally = tallies_[number];
  switch (recipient) {
    case Recipient::supervisor: ++tally.supervisor; break;
    case Recipient::keeper: ++tally.keeper; break;
    case Recipient::witness: ++tally.witness; break;
  }
  bring_forward(due_, Clock::now() + std::chrono::milliseconds(50));
}

void Relay::settle(pid_t job) {
  due_.reset();
  const std::map<int, Tally> tallies = std::exchange(tallies_, {});
  const pid_t group = job > 0 ? ::getpgid(job) : -1;
  if (group <= 0) return;
  for (const auto& [number, tally] : tallies) {
    // A job that signals its parent means canny.
    if (tally.supervisor == 0 && tally.witness == 0) ::kill(main_pid(), number);
    for (int alone = tally.supervisor - tally.witness; alone > 0; --alone) ::kill(job, number);
    // A job that made a group of its own would, without canny, have led the group that was signalled.
    const bool missed = std::min(tally.supervisor, tally.witness) > tally.keeper && group != ::getpgrp();
    if (missed) ::kill(-group, number);
  }
}

}  // namespace canny
