// A mutex and a condition variable that Clang's thread-safety analysis understands.
//
// Mark each shared field with GUARDED_BY(its mutex). Mark each function or lambda that expects the caller to
// hold a mutex with REQUIRES(that mutex). `scripts/lint` then reports any access without the lock. Other
// compilers ignore the annotations.
#pragma once

#include <condition_variable>
#include <mutex>

#ifdef __clang__
#define CANNY_THREAD_ANNOTATION(attribute) __attribute__((attribute))
#else
#define CANNY_THREAD_ANNOTATION(attribute)
#endif

#define GUARDED_BY(mutex) CANNY_THREAD_ANNOTATION(guarded_by(mutex))
#define REQUIRES(...) CANNY_THREAD_ANNOTATION(requires_capability(__VA_ARGS__))
#define EXCLUDES(...) CANNY_THREAD_ANNOTATION(locks_excluded(__VA_ARGS__))
#define ACQUIRE(...) CANNY_THREAD_ANNOTATION(acquire_capability(__VA_ARGS__))
#define RELEASE(...) CANNY_THREAD_ANNOTATION(release_capability(__VA_ARGS__))
#define TRY_ACQUIRE(...) CANNY_THREAD_ANNOTATION(try_acquire_capability(__VA_ARGS__))
#define CAPABILITY(name) CANNY_THREAD_ANNOTATION(capability(name))
#define SCOPED_CAPABILITY CANNY_THREAD_ANNOTATION(scoped_lockable)
#define NO_THREAD_SAFETY_ANALYSIS CANNY_THREAD_ANNOTATION(no_thread_safety_analysis)

namespace canny {

class CAPABILITY("mutex") Mutex {
 public:
  void lock() ACQUIRE() { mutex_.lock(); }
  void unlock() RELEASE() { mutex_.unlock(); }
  [[nodiscard]] bool try_lock() TRY_ACQUIRE(true) { return mutex_.try_lock(); }

 private:
  friend class MutexLock;
  std::mutex mutex_;
};

// Holds a mutex until the end of the scope, like std::unique_lock.
class SCOPED_CAPABILITY MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ACQUIRE(mutex) : lock_(mutex.mutex_) {}
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;
  ~MutexLock() RELEASE() = default;

  void unlock() RELEASE() { lock_.unlock(); }
  void lock() ACQUIRE() { lock_.lock(); }

 private:
  friend class ConditionVariable;
  std::unique_lock<std::mutex> lock_;
};

// Releases a mutex that the caller holds, and takes it again at the end of the scope.
class SCOPED_CAPABILITY MutexUnlock {
 public:
  explicit MutexUnlock(Mutex& mutex) RELEASE(mutex) : mutex_(mutex) { mutex.unlock(); }
  MutexUnlock(const MutexUnlock&) = delete;
  MutexUnlock& operator=(const MutexUnlock&) = delete;
  ~MutexUnlock() RELEASE() { mutex_.lock(); }

 private:
  Mutex& mutex_;
};

// The wait functions take the same arguments as those of std::condition_variable. A predicate that reads
// guarded fields is written as `[&]() REQUIRES(mutex_) { ... }`.
class ConditionVariable {
 public:
  void notify_one() { variable_.notify_one(); }
  void notify_all() { variable_.notify_all(); }

  void wait(MutexLock& lock, const auto&... predicate) { variable_.wait(lock.lock_, predicate...); }
  auto wait_for(MutexLock& lock, const auto& duration, const auto&... predicate) {
    return variable_.wait_for(lock.lock_, duration, predicate...);
  }
  auto wait_until(MutexLock& lock, const auto& time, const auto&... predicate) {
    return variable_.wait_until(lock.lock_, time, predicate...);
  }

 private:
  std::condition_variable variable_;
};

}  // namespace canny
