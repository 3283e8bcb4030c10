#include "txn/base/descriptor.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <string>

namespace canny {

void close_all_but(std::initializer_list<int> kept) noexcept {
  const int null = ::open("/dev/null", O_RDWR | O_CLOEXEC);
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (std::ranges::find(kept, fd) == kept.end()) ::dup2(null, fd);
  }
  // Sorting a copy of `kept` would allocate memory, which is not safe after fork().
  int first = STDERR_FILENO + 1;
  while (true) {
    int next_kept = INT_MAX;
    for (const int fd : kept) {
      if (fd >= first) next_kept = std::min(next_kept, fd);
    }
    close_between(first, next_kept - 1);
    if (next_kept == INT_MAX) return;
    first = next_kept + 1;
  }
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    bytes.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

Descriptor open_without_symlinks(std::string_view path) {
  Descriptor directory(::open("/", O_PATH | O_DIRECTORY | O_CLOEXEC));
  while (directory && !path.empty()) {
    const std::string name(path.substr(0, path.find('/')));
    path.remove_prefix(std::min(path.size(), name.size() + 1));
    // O_DIRECTORY also makes an automounter mount the directory.
    if (!name.empty())
      directory.reset(::openat(directory.get(), name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  }
  if (directory) directory.reset(::openat(directory.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return directory;
}

}  // namespace canny
