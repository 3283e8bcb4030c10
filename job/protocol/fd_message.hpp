// Passes a file descriptor over a Unix socket with SCM_RIGHTS, in the same form that fusermount3 uses.
// Nothing here allocates, so it is safe to call after fork().
#pragma once

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "txn/base/descriptor.hpp"

namespace canny::protocol {

// A message carries a number, and may also carry a file descriptor.
struct FdMessage {
  int number = 0;
  Descriptor descriptor;
};

// Holds the buffers for one sendmsg() or recvmsg(). There is room for only one file descriptor, and the
// kernel closes any further ones that a peer sends.
class FdMessageBuffer {
 public:
  msghdr& header_for(int& number) {
    data_ = {&number, sizeof number};
    message_ = {.msg_iov = &data_,
                .msg_iovlen = 1,
                .msg_control = control_.data(),
                .msg_controllen = CMSG_LEN(sizeof(int))};
    return message_;
  }

 private:
  iovec data_{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
  msghdr message_{};
};

// Sends the number together with `fd`, or alone if `fd` is negative. Returns false on failure. It never
// blocks, even if the peer has stopped reading.
inline bool send_fd_message(int socket, int number, int fd) {
  FdMessageBuffer buffer;
  msghdr& message = buffer.header_for(number);
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof fd);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
  if (fd < 0) message.msg_controllen = 0;
  return TEMP_FAILURE_RETRY(::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT)) > 0;
}

// Blocks until a message arrives. Returns false if the peer has closed the socket or the call fails.
inline bool receive_fd_message(int socket, FdMessage& received) {
  FdMessageBuffer buffer;
  msghdr& message = buffer.header_for(received.number);
  if (TEMP_FAILURE_RETRY(::recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) <= 0) return false;
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  int fd = -1;
  if (header != nullptr && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
    std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
  }
  received.descriptor.reset(fd);
  return true;
}

}  // namespace canny::protocol
