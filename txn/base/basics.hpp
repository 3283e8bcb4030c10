// Small types, units and scope helpers that all layers of canny use.
#pragma once

#include <boost/filesystem/path.hpp>
#include <chrono>
#include <compare>
#include <cstdint>
#include <ctime>
#include <utility>

namespace canny {

using Path = boost::filesystem::path;
using Clock = std::chrono::steady_clock;
using Duration = std::chrono::microseconds;

constexpr uint64_t kib = 1024;
constexpr uint64_t mib = 1024 * kib;
constexpr uint64_t gib = 1024 * mib;
constexpr uint64_t page_size = 4 * kib;

// Identifies an inode (a file, directory or other entry) within one transaction. An id is never reused. It is
// unrelated to the inode number that the entry has on the target.
using InodeId = uint64_t;
constexpr InodeId no_inode = 0;
constexpr InodeId root_inode = 1;

// Holds a wall-clock time, with the range and precision of a file's timestamps.
struct Timestamp {
  int64_t seconds = 0;
  uint32_t nanoseconds = 0;

  static Timestamp from(const timespec& time) { return {time.tv_sec, static_cast<uint32_t>(time.tv_nsec)}; }
  static Timestamp now() {
    timespec time{};
    ::clock_gettime(CLOCK_REALTIME, &time);
    return from(time);
  }
  [[nodiscard]] timespec to_timespec() const { return {seconds, nanoseconds}; }
  auto operator<=>(const Timestamp&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

// Returns the time that has passed since `start`.
inline Duration since(Clock::time_point start) {
  return std::chrono::duration_cast<Duration>(Clock::now() - start);
}

// Forbids copying and moving. Derive from this class if other code keeps pointers to the object, for example
// because the object owns threads.
class Immovable {
 public:
  Immovable(const Immovable&) = delete;
  Immovable(Immovable&&) = delete;
  Immovable& operator=(const Immovable&) = delete;
  Immovable& operator=(Immovable&&) = delete;

 protected:
  Immovable() = default;
  ~Immovable() = default;
};

// Runs an action at the end of the scope, also if an exception ends the scope.
template <class Action>
class ScopeExit : Immovable {
 public:
  explicit ScopeExit(Action action) : action_(std::move(action)) {}
  ~ScopeExit() { action_(); }

 private:
  Action action_;
};

}  // namespace canny
