#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "txn/api/report.hpp"

namespace canny {

// While it lives, shows on stderr how shipping goes: a bar on a terminal, a line a minute in a log.
class Progress : Immovable {
 public:
  // Both are called on a thread of its own, which blocks all signals.
  using Source = std::function<Statistics()>;
  using Fraction = std::function<std::optional<double>()>;  // of the input; nothing if that is unknown

  Progress(Source source, Fraction fraction);
  ~Progress();

 private:
  void watch();

  Source source_;
  Fraction fraction_;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;  // guarded by mutex_
  std::thread thread_;
};

double shipped_fraction(const Statistics& statistics);

// "6,836 entries (47 MB) and 2 removals"
std::string describe_contents(const Statistics& statistics);

// "6,836 entries (47 MB), 910 (12 MB) to ship, about 3.0 s left"
std::string describe_progress(const Statistics& statistics);

}  // namespace canny
