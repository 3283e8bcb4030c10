#pragma once

#include <sys/socket.h>

#include "cli/job/system.hpp"

namespace canny {

// Lets any thread wake an event loop.
class Bell {
 public:
  [[nodiscard]] int fd() const { return sockets_.theirs.get(); }
  void ring() const { ::send(sockets_.ours.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }
  // Call it before looking at what has happened.
  void hush() const {
    for (char ring = 0; ::recv(fd(), &ring, 1, MSG_DONTWAIT) > 0;) {
    }
  }

 private:
  SocketPair sockets_;
};

}  // namespace canny
