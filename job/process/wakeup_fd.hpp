// Lets any thread wake up an event loop that is waiting in poll().
#pragma once

#include <sys/socket.h>

#include "job/process/local_socket.hpp"

namespace canny {

// The loop adds fd() to its PollSet. After notify(), that file descriptor is readable until drain() is
// called.
class WakeupFd {
 public:
  [[nodiscard]] int fd() const { return sockets_.theirs.get(); }
  void notify() const { ::send(sockets_.ours.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }
  // Call this before you check the shared state. In the other order, a notification could be lost.
  void drain() const {
    for (char byte = 0; ::recv(fd(), &byte, 1, MSG_DONTWAIT) > 0;) {
    }
  }

 private:
  SocketPair sockets_;
};

}  // namespace canny
