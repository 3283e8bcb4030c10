// Defines the addresses and the framing of the Unix sockets between canny's processes on one node. The
// sockets have the type SOCK_SEQPACKET. One packet is one message, and each string in it ends in a NUL byte.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace canny::protocol {

// A message is a list of strings without NUL bytes. The first string says what kind of message it is.
using Message = std::vector<std::string>;

// An address in Linux's abstract socket namespace. Such a socket has no file, so nothing is left behind.
class AbstractAddress {
 public:
  explicit AbstractAddress(const std::string& name) {
    const size_t length = ("canny/" + name).copy(&address_.sun_path[1], sizeof address_.sun_path - 1);
    size_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  }

  // Each of these returns false and sets errno if the system call fails.
  [[nodiscard]] bool bind(int socket) const { return ::bind(socket, get(), size_) == 0; }
  [[nodiscard]] bool connect(int socket) const { return ::connect(socket, get(), size_) == 0; }

 private:
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }

  sockaddr_un address_{.sun_family = AF_UNIX};
  socklen_t size_ = 0;
};

// Returns the pid and the ids of the process at the other end, or nothing if the socket is not connected. Any
// user can bind or connect to an abstract address, so both ends must check the uid.
inline std::optional<ucred> peer_credentials(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer;
}

// Errors are ignored. If the peer has gone, the next receive_message() shows that.
inline void send_message(int socket, const Message& message) {
  std::string bytes;
  for (const std::string& field : message) bytes.append(field).push_back('\0');
  TEMP_FAILURE_RETRY(::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

// Blocks until a message arrives. Returns an empty message if the peer has gone or the call fails. A message
// of more than 32 KiB is truncated.
inline Message receive_message(int socket) {
  constexpr size_t max_size = 32'768;
  std::string bytes(max_size + 1, '\0');
  const ssize_t size = TEMP_FAILURE_RETRY(::recv(socket, bytes.data(), max_size, 0));
  Message message;
  for (ssize_t start = 0; start < size; start += std::ssize(message.back()) + 1) {
    message.emplace_back(&bytes[start]);
  }
  return message;
}

}  // namespace canny::protocol
