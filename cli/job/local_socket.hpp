// Sockets between one user's processes on a node. Their names are abstract, so none is ever left behind.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "txn/base/descriptor.hpp"

namespace canny {

// Some texts without NUL bytes, the first of which says what the message is.
using Message = std::vector<std::string>;

class Connection {
 public:
  // Nothing unless a process of the same user listens there.
  static std::optional<Connection> to(const std::string& name);

  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] pid_t peer() const { return peer_; }

  // A peer that has gone shows in the next receive().
  void send(const Message& message) const;
  // Blocks. Empty once the peer has gone.
  [[nodiscard]] Message receive() const;
  [[nodiscard]] bool is_readable() const;

 private:
  friend class Listener;
  Connection(Descriptor socket, pid_t peer) : socket_(std::move(socket)), peer_(peer) {}
  static std::optional<Connection> with_same_user(Descriptor socket);

  Descriptor socket_;
  pid_t peer_;
};

class Listener {
 public:
  explicit Listener(const std::string& name);

  [[nodiscard]] int fd() const { return socket_.get(); }
  // Nothing if nobody is waiting, or if it is another user.
  [[nodiscard]] std::optional<Connection> accept() const;

 private:
  Descriptor socket_;
};

}  // namespace canny
