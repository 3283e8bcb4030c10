// Passes a file descriptor over a Unix socket with SCM_RIGHTS, in the same form that fusermount3 uses.
// Nothing here allocates, so it is safe to call after fork().
#pragma once

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <string_view>

#include "txn/base/descriptor.hpp"

namespace canny::protocol {

// A message carries a number, and may also carry a file descriptor and a name.
struct FdMessage {
  int number = 0;
  Descriptor descriptor;
  std::array<char, NAME_MAX + 1> name{};  // This always ends in a null byte.
};

// Holds the buffers for one sendmsg() or recvmsg(). There is room for only one file descriptor, and the
// kernel closes any further ones that a peer sends.
class FdMessageBuffer {
 public:
  msghdr& header_for(int& number, iovec name) {
    data_ = {{{&number, sizeof number}, name}};
    message_ = {.msg_iov = data_.data(),
                .msg_iovlen = data_.size(),
                .msg_control = control_.data(),
                .msg_controllen = CMSG_LEN(sizeof(int))};
    return message_;
  }

 private:
  std::array<iovec, 2> data_{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
  msghdr message_{};
};

// Sends the number together with `fd`, or alone if `fd` is negative. Returns false on failure. It never
// blocks, even if the peer has stopped reading.
inline bool send_fd_message(int socket, int number, int fd, std::string_view name = {}) {
  FdMessageBuffer buffer;
  msghdr& message = buffer.header_for(number, {const_cast<char*>(name.data()), name.size()});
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
  received.name.fill(0);
  msghdr& message = buffer.header_for(received.number, {received.name.data(), received.name.size() - 1});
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
