// Provides Unix sockets between the processes of one user on one node. job/protocol/message_socket.hpp
// defines their addresses and framing.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "job/protocol/message_socket.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// Holds two connected sockets that preserve message boundaries.
struct SocketPair {
  SocketPair();
  Descriptor ours;
  Descriptor theirs;
};

class LocalConnection {
 public:
  // Connects to the named socket. Returns nothing unless a process of the same user listens there.
  static std::optional<LocalConnection> to(const std::string& name);

  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] pid_t peer() const { return peer_; }

  // This never fails. If the peer has gone, the next receive() shows that.
  void send(const protocol::Message& message) const { protocol::send_message(fd(), message); }
  // Blocks until a message arrives. Returns an empty message if the peer has gone.
  [[nodiscard]] protocol::Message receive() const { return protocol::receive_message(fd()); }
  // Returns true if receive() would not block.
  [[nodiscard]] bool is_readable() const;

 private:
  friend class LocalListener;
  LocalConnection(Descriptor socket, pid_t peer) : socket_(std::move(socket)), peer_(peer) {}
  static std::optional<LocalConnection> with_same_user(Descriptor socket);

  Descriptor socket_;
  pid_t peer_;
};

class LocalListener {
 public:
  // Throws if the name is in use.
  explicit LocalListener(const std::string& name);

  [[nodiscard]] int fd() const { return socket_.get(); }
  // Does not block. Returns nothing if no client is waiting, or if the client belongs to another user.
  [[nodiscard]] std::optional<LocalConnection> accept() const;

 private:
  Descriptor socket_;
};

}  // namespace canny
