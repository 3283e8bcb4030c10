#include "cli/out_of_memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <exception>
#include <new>

#include "job/process/helper_process.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

// The reserve is never touched, so it counts only against limits on address space and uses no RAM.
constexpr size_t reserve_size = 8 * mib;

struct MemoryState {
  std::atomic<void*> reserve{nullptr};
  std::atomic<bool> has_run_out{false};
  std::terminate_handler standard_handler = std::abort;
};

MemoryState& memory_state() {
  static constinit MemoryState instance;
  return instance;
}

[[noreturn]] void free_reserve_and_throw() {
  memory_state().has_run_out = true;
  if (void* reserve = memory_state().reserve.exchange(nullptr)) ::munmap(reserve, reserve_size);
  throw std::bad_alloc();
}

[[noreturn]] void exit_with_message() {
  if (!memory_state().has_run_out) memory_state().standard_handler();
  static_cast<void>(write_all(
      STDERR_FILENO, "canny: out of memory\n  give the job more, and see what is left with: canny status\n"));
  exit_immediately(static_cast<int>(ErrorKind::io));
}

}  // namespace

void install_out_of_memory_handler() {
  void* reserve = ::mmap(nullptr, reserve_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (reserve != MAP_FAILED) memory_state().reserve = reserve;
  std::set_new_handler(free_reserve_and_throw);
  memory_state().standard_handler = std::set_terminate(exit_with_message);
}

}  // namespace canny
