#include "txn/storage/handle.hpp"

#include <cerrno>
#include <utility>

#include "txn/base/error.hpp"

namespace canny {

Handle::Handle(Handle&& other) noexcept
    : storage_(other.storage_), fd_(std::exchange(other.fd_, -1)), name_(std::move(other.name_)) {}

Handle& Handle::operator=(Handle&& other) noexcept {
  std::swap(storage_, other.storage_);
  std::swap(fd_, other.fd_);
  std::swap(name_, other.name_);
  return *this;
}

Handle::~Handle() {
  if (fd_ >= 0) storage_->close(fd_);
}

void Handle::close() {
  if (const int result = storage_->close(std::exchange(fd_, -1)); result < 0)
    throw IoError(-result, "write", name_);
}

void Handle::sync_attributes() const {
  const int result = storage_->sync(fd_);
  if (result < 0 && result != -EINVAL && result != -ENOSYS && result != -ENOTSUP)
    throw IoError(-result, "sync", name_);
}

}  // namespace canny
