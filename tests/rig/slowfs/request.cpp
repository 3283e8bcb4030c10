#include "tests/rig/slowfs/request.hpp"

#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <thread>

namespace slowfs {
namespace {

// The thread that reads a request also serves it.
fuse_in_header& current_request() {
  thread_local fuse_in_header header{};
  return header;
}

// Ends the process when the file system is unmounted. Every waiting request holds a thread, so the last idle
// thread starts another one before it serves a request.
[[noreturn]] void serve_on_this_thread(fuse_session* channel) {
  constexpr int max_threads = 512;
  static std::atomic<int> threads = 1;
  static std::atomic<int> idle_threads = 1;
  fuse_buf request{};
  for (;;) {
    const int size = fuse_session_receive_buf(channel, &request);
    if (size == -EINTR) continue;
    if (size <= 0) ::_exit(size == 0 ? 0 : 1);
    if (--idle_threads == 0 && threads < max_threads) {
      ++threads;
      ++idle_threads;
      std::thread(serve_on_this_thread, channel).detach();
    }
    // The request is in memory, because libfuse splices only for a file system that has write_buf.
    std::memcpy(&current_request(), request.mem, sizeof(fuse_in_header));
    fuse_session_process_buf(channel, &request);
    ++idle_threads;
  }
}

}  // namespace

void serve_requests(fuse* session) { serve_on_this_thread(fuse_get_session(session)); }

bool request_is_lookup() { return current_request().opcode == FUSE_LOOKUP; }

void expire_kernel_attributes() {
  constexpr off_t no_pages = -1;
  fuse_session* channel = fuse_get_session(fuse_get_context()->fuse);
  fuse_lowlevel_notify_inval_inode(channel, current_request().nodeid, no_pages, 0);
}

}  // namespace slowfs
