#include "tests/rig/slowfs/request.hpp"

#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstring>

namespace slowfs {
namespace {

// The thread that reads a request also serves it.
fuse_in_header& current_request() {
  thread_local fuse_in_header header{};
  return header;
}

ssize_t read_request(int fd, void* buffer, size_t size, void* /*user_data*/) {
  const ssize_t count = ::read(fd, buffer, size);
  if (count > 0) std::memcpy(&current_request(), buffer, sizeof(fuse_in_header));
  return count;
}

ssize_t write_reply(int fd, iovec* parts, int count, void* /*user_data*/) {
  return ::writev(fd, parts, count);
}

}  // namespace

bool watch_requests(fuse* session) {
  fuse_custom_io io{};
  io.read = read_request;
  io.writev = write_reply;
  fuse_session* channel = fuse_get_session(session);
  return fuse_session_custom_io(channel, &io, fuse_session_fd(channel)) == 0;
}

bool request_is_lookup() { return current_request().opcode == FUSE_LOOKUP; }

void expire_kernel_attributes() {
  constexpr off_t no_pages = -1;
  fuse_session* channel = fuse_get_session(fuse_get_context()->fuse);
  fuse_lowlevel_notify_inval_inode(channel, current_request().nodeid, no_pages, 0);
}

}  // namespace slowfs
