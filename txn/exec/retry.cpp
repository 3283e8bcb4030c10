#include "txn/exec/retry.hpp"

#include <algorithm>
#include <cerrno>
#include <exception>
#include <optional>
#include <random>
#include <thread>

#include "txn/api/tuning.hpp"
#include "txn/base/log.hpp"

namespace canny {

Duration Backoff::next() {
  thread_local std::minstd_rand generator{std::random_device{}()};
  const Duration delay{std::uniform_int_distribution(bound_.count() / 2, bound_.count())(generator)};
  bound_ = std::min(2 * bound_, max_delay_);
  return delay;
}

void Backoff::sleep() { std::this_thread::sleep_for(next()); }

bool is_transient(const IoError& error) {
  switch (error.code()) {
    case EIO:
    case ESTALE:
    case ETIMEDOUT:
    case EAGAIN:
    case ENOMEM:
    case EMFILE:
    case ENFILE:
    case ENOTCONN:
    case ECONNABORTED:
    case ECONNRESET:
    case ESHUTDOWN:
    case EHOSTDOWN:
    case EHOSTUNREACH:
    case EREMOTEIO: return true;
    default: return false;
  }
}

bool is_gone(const IoError& error) { return error.code() == ENOENT || error.code() == ESTALE; }

bool ignore_missing(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const IoError& error) {
    if (!is_gone(error)) throw;
    return false;
  }
}

void ignore_io_error(const std::function<void()>& action) {
  try {
    action();
  } catch (const IoError& error) {
    log::debug("{}", error.what());
  }
}

void retry_transient(const TargetOptions& target, const std::function<void()>& action) {
  Backoff backoff(tuning::transient_retry_initial_delay, tuning::transient_retry_max_delay);
  std::optional<Clock::time_point> failing_since;
  for (;;) {
    try {
      action();
      return;
    } catch (const IoError& error) {
      if (!failing_since) failing_since = Clock::now();
      if (!is_transient(error) || since(*failing_since) >= target.current_retry_timeout()) throw;
      log::debug("{}; trying again", error.what());
    }
    backoff.sleep();
  }
}

void retry_transient_unless_stale(const TargetOptions& target, const std::function<void()>& action) {
  std::exception_ptr stale;
  retry_transient(target, [&] {
    try {
      action();
    } catch (const IoError& error) {
      if (error.code() != ESTALE) throw;
      stale = std::current_exception();
    }
  });
  if (stale) std::rethrow_exception(stale);
}

}  // namespace canny
