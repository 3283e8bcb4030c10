// Shows and describes how much of a transaction's output has shipped.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "txn/api/report.hpp"
#include "txn/base/mutex.hpp"

namespace canny {

// Shows progress on stderr for as long as it exists. It draws a bar on a terminal, and writes one line a
// minute to a log.
class ProgressDisplay : Immovable {
 public:
  // Both callbacks run on the display's own thread, which blocks all signals.
  using Source = std::function<Statistics()>;
  // This returns the fraction of the input that has been read, or nothing if that is unknown.
  using Fraction = std::function<std::optional<double>()>;

  using Describe = std::string (*)(const Statistics&);

  // `phase` must outlive the display. If `describe_shipping` is given, it replaces describe_progress().
  ProgressDisplay(Source source, Fraction fraction, const std::atomic<CommitPhase>& phase,
                  Describe describe_shipping = nullptr);
  ~ProgressDisplay();

 private:
  void run();
  [[nodiscard]] std::string describe(const Statistics& statistics) const;

  Source source_;
  Fraction fraction_;
  const std::atomic<CommitPhase>& phase_;
  const Describe describe_shipping_;
  Mutex mutex_;
  ConditionVariable wake_;
  bool stopping_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

// Estimates the fraction of the work that is done, from both the entries and the bytes.
double shipped_fraction(const Statistics& statistics);
// Returns the fraction of the present output that had already shipped when the earlier statistics were taken.
double fraction_shipped_by(const Statistics& earlier, Statistics now);

// Returns a text such as "6,836 entries (47 MB) and 2 removals".
std::string describe_contents(const Statistics& statistics);

// Returns a text such as "6,836 entries (47 MB), 910 (12 MB) to ship, about 3.0 s left".
std::string describe_progress(const Statistics& statistics);

// Returns a text such as "staging in 6,836 entries (47 MB), 910 (12 MB) to copy".
std::string describe_stage_in(const Statistics& statistics);
// Returns a text such as "copying in the target's 6,836 entries (47 MB), 910 (12 MB) to copy".
std::string describe_seeding(const Statistics& statistics);

}  // namespace canny
