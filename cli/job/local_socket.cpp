#include "cli/job/local_socket.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>

#include "spank-plugin/protocol.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

constexpr size_t longest_message = 32 * kib;

// Calls bind() or connect().
bool attach(int (*call)(int, const sockaddr*, socklen_t), const Descriptor& socket, const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = (spank::socket_prefix + name).copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), size) == 0;
}

}  // namespace

std::optional<Connection> Connection::to(const std::string& name) {
  Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!attach(::connect, socket, name)) return std::nullopt;
  return with_same_user(std::move(socket));
}

std::optional<Connection> Connection::with_same_user(Descriptor socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  if (peer.uid != ::geteuid()) return std::nullopt;
  return Connection(std::move(socket), peer.pid);
}

void Connection::send(const Message& message) const {
  std::string bytes;
  for (const std::string& text : message) bytes.append(text).push_back('\0');
  TEMP_FAILURE_RETRY(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

Message Connection::receive() const {
  std::string bytes(longest_message + 1, '\0');
  const ssize_t size = TEMP_FAILURE_RETRY(::recv(socket_.get(), bytes.data(), longest_message, 0));
  Message message;
  for (ssize_t start = 0; start < size; start += std::ssize(message.back()) + 1) {
    message.emplace_back(&bytes[start]);
  }
  return message;
}

bool Connection::is_readable() const {
  pollfd entry{socket_.get(), POLLIN, 0};
  return ::poll(&entry, 1, 0) > 0;
}

Listener::Listener(const std::string& name)
    : socket_(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  if (!socket_ || !attach(::bind, socket_, name) || ::listen(socket_.get(), SOMAXCONN) != 0) {
    throw IoError(errno, "listen on the socket", name);
  }
}

std::optional<Connection> Listener::accept() const {
  return Connection::with_same_user(Descriptor(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC)));
}

}  // namespace canny
