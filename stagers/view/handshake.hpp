// Starts a libfuse session, and answers the kernel's first request, FUSE_INIT.
//
// The view needs features of the kernel that some or all releases of libfuse cannot ask for. So the session
// begins with a socket in place of /dev/fuse. libfuse writes its reply to that socket, and this class adds
// the features and passes the reply on. From then on, the session writes directly to the device.
#pragma once

#include <fuse_lowlevel.h>

#include <span>

#include "txn/base/descriptor.hpp"

namespace canny::view {

class Handshake {
 public:
  // Gives the session its descriptor, which the session then owns.
  explicit Handshake(fuse_session* session);

  // Lets libfuse handle the FUSE_INIT request, and connects the session to `device`. Returns 0 or an errno.
  [[nodiscard]] int answer(std::span<char> request, int device);

 private:
  fuse_session* session_;
  Descriptor replies_;  // The other end of the session's socket.
};

}  // namespace canny::view
