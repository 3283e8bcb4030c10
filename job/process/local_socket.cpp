#include "job/process/local_socket.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "txn/base/error.hpp"

namespace canny {

SocketPair::SocketPair() {
  std::array<int, 2> fds{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds.data()) != 0) {
    throw IoError(errno, "make", "a pair of sockets");
  }
  ours.reset(fds[0]);
  theirs.reset(fds[1]);
}

std::optional<LocalConnection> LocalConnection::to(const std::string& name) {
  Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!protocol::AbstractAddress(name).connect(socket.get())) return std::nullopt;
  return with_same_user(std::move(socket));
}

std::optional<LocalConnection> LocalConnection::with_same_user(Descriptor socket) {
  const std::optional<ucred> peer = protocol::peer_credentials(socket.get());
  if (!peer || peer->uid != ::geteuid()) return std::nullopt;
  return LocalConnection(std::move(socket), peer->pid);
}

bool LocalConnection::is_readable() const {
  pollfd entry{socket_.get(), POLLIN, 0};
  return ::poll(&entry, 1, 0) > 0;
}

LocalListener::LocalListener(const std::string& name)
    : socket_(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  if (!socket_ || !protocol::AbstractAddress(name).bind(socket_.get()) ||
      ::listen(socket_.get(), SOMAXCONN) != 0) {
    throw IoError(errno, "listen on the socket", name);
  }
}

std::optional<LocalConnection> LocalListener::accept() const {
  return LocalConnection::with_same_user(
      Descriptor(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC)));
}

}  // namespace canny
