#include "stagers/view/handshake.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <string>

#include "stagers/view/protocol.hpp"
#include "txn/base/error.hpp"

namespace canny::view {
namespace {

// Without the first feature, each write costs an extra request for an extended attribute. Without the second,
// the lookups in one directory wait for each other. Without the third, each use of a symlink costs a request.
constexpr uint32_t added_features =
    wire::init_handle_killpriv_v2 | FUSE_PARALLEL_DIROPS | wire::init_cache_symlinks;

void add_features(std::span<const char> request, std::span<char> reply) {
  constexpr size_t offset = sizeof(fuse_out_header) + offsetof(fuse_init_out, flags);
  // A reply that reports an error has only its header.
  if (reply.size() < offset + sizeof(uint32_t)) return;
  const uint32_t offered = wire::struct_at<fuse_init_in>(request, sizeof(fuse_in_header)).flags;
  const uint32_t flags = wire::struct_at<uint32_t>(reply, offset) | (offered & added_features);
  std::memcpy(&reply[offset], &flags, sizeof flags);
}

}  // namespace

Handshake::Handshake(fuse_session* session) : session_(session) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0)
    throw IoError(errno, "serve", "the job's view");
  replies_.reset(ends[0]);
  Descriptor sessions_end(ends[1]);
  // For a mount point of this form, libfuse mounts nothing and only takes the descriptor.
  if (fuse_session_mount(session, ("/dev/fd/" + std::to_string(ends[1])).c_str()) != 0)
    throw Error(ErrorKind::io, "cannot start a FUSE session");
  static_cast<void>(sessions_end.release());
}

int Handshake::answer(std::span<char> request, int device) {
  const fuse_buf buffer{.size = request.size(), .mem = request.data()};
  fuse_session_process_buf(session_, &buffer);
  if (::dup3(device, fuse_session_fd(session_), O_CLOEXEC) < 0) return errno;

  const Descriptor replies = std::move(replies_);
  std::array<char, FUSE_MIN_READ_BUFFER> bytes{};
  for (;;) {
    const ssize_t size = ::read(replies.get(), bytes.data(), bytes.size());
    if (size <= 0) return size < 0 ? errno : EPROTO;
    const std::span reply(bytes.data(), static_cast<size_t>(size));
    // A notification from another thread can be dropped, because the kernel has cached nothing yet.
    if (wire::struct_at<fuse_out_header>(reply, 0).unique == 0) continue;
    add_features(request, reply);
    return ::write(device, reply.data(), reply.size()) < 0 ? errno : 0;
  }
}

}  // namespace canny::view
