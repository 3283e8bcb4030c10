// Passes a descriptor over a Unix socket, in the form that fusermount3 uses too. Safe after fork().
#pragma once

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "txn/base/descriptor.hpp"

namespace canny {

// A number, with or without a descriptor.
struct Parcel {
  int number = 0;
  Descriptor descriptor;
};

// The buffers of one message. There is room for one descriptor only, and the kernel closes any others.
class Envelope {
 public:
  msghdr& around(int& number) {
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

// A negative `fd` sends the number alone. It never waits for a peer that has stopped reading.
inline bool send_parcel(int socket, int number, int fd) {
  Envelope envelope;
  msghdr& message = envelope.around(number);
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof fd);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
  if (fd < 0) message.msg_controllen = 0;
  return TEMP_FAILURE_RETRY(::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT)) > 0;
}

// False once the other end is closed.
inline bool receive_parcel(int socket, Parcel& parcel) {
  Envelope envelope;
  msghdr& message = envelope.around(parcel.number);
  if (TEMP_FAILURE_RETRY(::recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) <= 0) return false;
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  int fd = -1;
  if (header != nullptr && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
    std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
  }
  parcel.descriptor.reset(fd);
  return true;
}

}  // namespace canny
