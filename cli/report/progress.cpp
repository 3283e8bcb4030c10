#include "cli/report/progress.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "job/process/environment.hpp"
#include "job/text/format.hpp"
#include "job/text/print.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

// Returns nothing if stderr is not a terminal that can show a bar, or if canny runs in the background.
std::optional<size_t> progress_bar_width() {
  const pid_t foreground = ::tcgetpgrp(STDERR_FILENO);
  if (environment_value("TERM") == "dumb" || (foreground > 0 && foreground != ::getpgrp())) return {};
  return terminal_width(STDERR_FILENO);
}

std::string bar(double fraction, size_t columns) {
  constexpr size_t width = 20;
  fraction = std::clamp(fraction, 0.0, 1.0);
  std::string percentage = fmt::format("{:3}% ", static_cast<int>(fraction * 100));
  if (columns < 80) return percentage;  // On a narrow terminal, the numbers are more useful than the bar.
  return fmt::format("[{:{}}] {}", std::string(static_cast<size_t>(fraction * width), '#'), width,
                     percentage);
}

// The cursor returns to the start of the line, so that a warning overwrites the bar.
void draw(std::string_view line) {
  static_cast<void>(std::fputs(fmt::format("{}\x1b[K\r", line).c_str(), stderr));
}

}  // namespace

ProgressDisplay::ProgressDisplay(Source source, Fraction fraction, const std::atomic<CommitPhase>& phase,
                                 Describe describe_shipping)
    : source_(std::move(source)),
      fraction_(std::move(fraction)),
      phase_(phase),
      describe_shipping_(describe_shipping != nullptr ? describe_shipping : describe_progress) {
  thread_ = start_thread([this] {
    try {
      run();
    } catch (const std::exception& error) {
      log::debug("cannot show progress: {}", error.what());
    }
  });
}

ProgressDisplay::~ProgressDisplay() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

std::string ProgressDisplay::describe(const Statistics& statistics) const {
  const std::string contents = describe_contents(statistics);
  switch (phase_.load()) {
    case CommitPhase::shipping: break;
    case CommitPhase::locking: return "committing: waiting for the target's lock";
    case CommitPhase::checking: return "committing: checking " + contents;
    case CommitPhase::publishing: return "committing: publishing " + contents;
    case CommitPhase::undoing: return "the commit failed: undoing it";
    case CommitPhase::cleaning: return "committed: cleaning up old versions and hidden names";
  }
  return describe_shipping_(statistics);
}

void ProgressDisplay::run() {
  bool drawn = false;
  // The first line comes early, because a user who sees a silent log wonders whether the job hangs.
  Clock::time_point next_line = Clock::now() + 10s;
  MutexLock lock(mutex_);
  while (!wake_.wait_for(lock, 250ms, [this]() REQUIRES(mutex_) { return stopping_; })) {
    if (const std::optional<size_t> width = progress_bar_width()) {
      const Statistics statistics = source_();
      const std::optional<double> read = fraction_ ? fraction_() : 1.0;
      // A full bar would suggest that the commit is over, so the later phases show none.
      const bool has_bar = read && phase_ == CommitPhase::shipping;
      const std::string line =
          (has_bar ? bar(*read * shipped_fraction(statistics), *width) : "") + describe(statistics);
      draw(line.substr(0, *width - 1));
      drawn = true;
    } else if (Clock::now() >= next_line) {
      log::notice("{}", describe(source_()));
      next_line = Clock::now() + 1min;
    }
  }
  if (drawn) draw("");
}

double shipped_fraction(const Statistics& statistics) {
  // On a network file system, creating an entry takes about as long as writing this many bytes.
  constexpr double entry_cost = 64 * kib;
  const auto work = [](uint64_t entries, uint64_t bytes) {
    return static_cast<double>(entries) * entry_cost + static_cast<double>(bytes);
  };
  const double all = work(statistics.entries, statistics.bytes);
  return all > 0 ? std::max(0.0, 1 - work(statistics.backlog_entries, statistics.backlog_bytes) / all) : 1;
}

double fraction_shipped_by(const Statistics& earlier, Statistics now) {
  const auto left = [](uint64_t all, uint64_t done) { return all - std::min(all, done); };
  now.backlog_entries = std::max<uint64_t>(now.backlog_entries,
                                           left(now.entries, left(earlier.entries, earlier.backlog_entries)));
  now.backlog_bytes =
      std::max(now.backlog_bytes, left(now.bytes, left(earlier.bytes, earlier.backlog_bytes)));
  return shipped_fraction(now);
}

std::string describe_progress(const Statistics& statistics) {
  std::string text = describe_contents(statistics);
  if (statistics.backlog_entries > 0 || statistics.backlog_bytes > 0) {
    text += fmt::format(", {} ({}) to ship", format_count(statistics.backlog_entries),
                        format_size(statistics.backlog_bytes));
  }
  if (!statistics.shipping_error.empty())
    return fmt::format("{}; retrying: {}", text, statistics.shipping_error);
  if (statistics.drain_estimate < 1s) return text;
  return fmt::format("{}, about {} left", text, format_duration(statistics.drain_estimate));
}

std::string describe_stage_in(const Statistics& statistics) {
  return fmt::format("staging in {}, {} ({}) to copy", describe_contents(statistics),
                     format_count(statistics.backlog_entries), format_size(statistics.backlog_bytes));
}

std::string describe_seeding(const Statistics& statistics) {
  if (statistics.entries == 0) return "listing the target, to copy it in";
  return fmt::format("copying in the target's {}, {} ({}) to copy", describe_contents(statistics),
                     format_count(statistics.backlog_entries), format_size(statistics.backlog_bytes));
}

std::string describe_contents(const Statistics& statistics) {
  std::string removals = format_counted(statistics.removed, "removal", "removals");
  if (statistics.entries == 0 && statistics.removed > 0) return removals;
  return fmt::format("{} ({}){}", format_counted(statistics.entries, "entry", "entries"),
                     format_size(statistics.bytes), statistics.removed > 0 ? " and " + removals : "");
}

}  // namespace canny
