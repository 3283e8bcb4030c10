// A library for LD_PRELOAD that measures where canny spends the processor time of a job's requests. It adds
// up its counters in the file $REQUEST_TIMES, which tests/bench/cores.py makes and reads.
//
// The tree lock has no name here. It is taken to be the mutex that canny locks most often in the first
// requests.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <string_view>

namespace {

// Each interval includes one reading of the clock, which `nothing` measures.
struct Total {
  std::atomic<uint64_t> count, nanoseconds;
};
struct Totals {
  Total nothing, reading, handling, locked_by_requests, locked_by_others;
};

struct Candidate {
  std::atomic<const void*> mutex;
  std::atomic<unsigned> uses;
};

struct Process {
  std::array<Candidate, 16> candidates;
  std::atomic<unsigned> requests;
  std::atomic<const void*> tree_lock;
};

struct Thread {
  bool is_in_request;
  uint64_t locked_at;
};

constexpr unsigned requests_to_find_the_lock = 200;
constexpr size_t min_request_buffer = (1U << 20U) + 1;

Process& process() {
  static Process state;
  return state;
}

Thread& this_thread() {
  thread_local Thread state;
  return state;
}

Totals* map_totals() {
  const char* path = std::getenv("REQUEST_TIMES");
  if (path == nullptr) std::abort();
  const int file = ::open(path, O_RDWR | O_CLOEXEC);
  return static_cast<Totals*>(::mmap(nullptr, sizeof(Totals), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
}

Totals& totals() {
  static Totals* const mapped = map_totals();
  return *mapped;
}

uint64_t now() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(time.tv_nsec);
}

void add(Total& total, uint64_t start) {
  total.nanoseconds += now() - start;
  ++total.count;
}

template <class Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

void note_locked(const void* mutex) {
  if (mutex == process().tree_lock) this_thread().locked_at = now();
}

void note_candidate(const void* mutex, const void* caller) {
  if (process().tree_lock != nullptr || !this_thread().is_in_request) return;
  if (Dl_info found{}; ::dladdr(caller, &found) != 0 &&
                       std::string_view(found.dli_fname).find(".so") != std::string_view::npos)
    return;
  for (Candidate& candidate : process().candidates) {
    const void* none = nullptr;
    if (!candidate.mutex.compare_exchange_strong(none, mutex) && none != mutex) continue;
    ++candidate.uses;
    return;
  }
}

void note_unlocking(const void* mutex) {
  Thread& thread = this_thread();
  if (mutex != process().tree_lock || thread.locked_at == 0) return;
  add(thread.is_in_request ? totals().locked_by_requests : totals().locked_by_others, thread.locked_at);
  thread.locked_at = 0;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
extern "C" {

int pthread_mutex_lock(pthread_mutex_t* mutex) {
  static auto* const real = next<int(pthread_mutex_t*)>("pthread_mutex_lock");
  const int result = real(mutex);
  note_candidate(mutex, __builtin_return_address(0));
  note_locked(mutex);
  return result;
}

int pthread_mutex_unlock(pthread_mutex_t* mutex) {
  static auto* const real = next<int(pthread_mutex_t*)>("pthread_mutex_unlock");
  note_unlocking(mutex);
  return real(mutex);
}

int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  static auto* const real = next<int(pthread_cond_t*, pthread_mutex_t*)>("pthread_cond_wait");
  note_unlocking(mutex);
  const int result = real(condition, mutex);
  note_locked(mutex);
  return result;
}

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const timespec* end) {
  static auto* const real =
      next<int(pthread_cond_t*, pthread_mutex_t*, clockid_t, const timespec*)>("pthread_cond_clockwait");
  note_unlocking(mutex);
  const int result = real(condition, mutex, clock, end);
  note_locked(mutex);
  return result;
}

// Only the reader of /dev/fuse has so large a buffer.
ssize_t read(int fd, void* buffer, size_t size) {
  static auto* const real = next<ssize_t(int, void*, size_t)>("read");
  if (size < min_request_buffer || process().tree_lock == nullptr) return real(fd, buffer, size);
  const uint64_t start = now();
  const ssize_t result = real(fd, buffer, size);
  if (result > 0) add(totals().reading, start);
  return result;
}

void fuse_session_process_buf(void* session, const void* request) {
  static auto* const real = next<void(void*, const void*)>("fuse_session_process_buf");
  const unsigned number = ++process().requests;
  if (number == requests_to_find_the_lock) {
    const auto uses = [](const Candidate& candidate) { return candidate.uses.load(); };
    process().tree_lock = std::ranges::max_element(process().candidates, {}, uses)->mutex.load();
  }
  const uint64_t start = now();
  this_thread().is_in_request = true;
  real(session, request);
  this_thread().is_in_request = false;
  if (number < requests_to_find_the_lock) return;
  add(totals().handling, start);
  add(totals().nothing, now());
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
