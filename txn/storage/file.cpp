#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/storage/handle.hpp"

namespace canny {
namespace {

constexpr uint64_t copy_size = 1 * mib;

}  // namespace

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

size_t File::read(uint64_t offset, std::span<char> buffer) const {
  size_t filled = 0;
  while (filled < buffer.size()) {
    const int64_t count = storage().read(fd(), offset + filled, buffer.subspan(filled));
    if (count < 0) throw IoError(static_cast<int>(-count), "read", name());
    if (count == 0) break;
    filled += static_cast<size_t>(count);
  }
  return filled;
}

// To the end, rather than trust a size that this client may have cached.
std::string File::read_all() const {
  std::string bytes;
  size_t filled = 0;
  for (size_t room = metadata().stat(Freshness::fresh).size + 1; filled == bytes.size(); room *= 2) {
    bytes.resize(room);
    filled += read(filled, std::span(bytes).subspan(filled));
  }
  bytes.resize(filled);
  return bytes;
}

std::optional<Extent> File::first_data_within(Extent extent) const {
  if (extent.length == 0) return std::nullopt;
  const int64_t data = storage().seek(fd(), extent.offset, SEEK_DATA);
  if (data == -ENXIO) return std::nullopt;
  const int64_t hole = data < 0 ? data : storage().seek(fd(), static_cast<uint64_t>(data), SEEK_HOLE);
  if (hole == -EINVAL || hole == -ENOTSUP) return extent;
  if (hole < 0) throw IoError(static_cast<int>(-hole), "read", name());
  const auto start = static_cast<uint64_t>(data);
  if (start >= extent.end()) return std::nullopt;
  return Extent{start, std::clamp(static_cast<uint64_t>(hole), start + 1, extent.end()) - start};
}

std::vector<Extent> File::data_within(Extent extent) const {
  std::vector<Extent> found;
  while (const auto data = first_data_within(extent)) {
    found.push_back(*data);
    extent = {data->end(), extent.end() - data->end()};
  }
  return found;
}

void File::write(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    if (write_guard_) write_guard_();
    const int64_t count = storage().write(fd(), offset, bytes);
    if (count <= 0) throw IoError(count < 0 ? static_cast<int>(-count) : EIO, "write", name());
    offset += static_cast<uint64_t>(count);
    bytes.remove_prefix(static_cast<size_t>(count));
  }
}

void File::truncate(uint64_t size) const {
  if (write_guard_) write_guard_();
  if (const int result = storage().truncate(fd(), size); result < 0) throw IoError(-result, "resize", name());
}

void File::erase(Extent extent) const {
  if (write_guard_) write_guard_();
  const int result = storage().punch(fd(), extent.offset, extent.length);
  if (result == 0) return;
  if (result != -ENOTSUP && result != -ENOSYS) throw IoError(-result, "make a hole in", name());

  const std::string zeros(std::min(copy_size, extent.length), '\0');
  const uint64_t end = std::min(extent.end(), metadata().stat().size);
  if (end <= extent.offset) return;
  for (const Extent data : data_within({extent.offset, end - extent.offset})) {
    for (uint64_t at = data.offset; at < data.end(); at += zeros.size()) {
      write(at, std::string_view(zeros).substr(0, data.end() - at));
    }
  }
}

void File::copy_from(const File& source, Extent extent, uint64_t offset) const {
  for (const Extent data : source.data_within(extent))
    overwrite_from(source, data, offset + (data.offset - extent.offset));
}

void File::overwrite_from(const File& source, Extent extent, uint64_t offset) const {
  std::string buffer;
  for (uint64_t done = 0; done < extent.length; done += buffer.size()) {
    buffer.resize(std::min(copy_size, extent.length - done));
    if (source.read(extent.offset + done, buffer) != buffer.size())
      throw IoError(ENODATA, "read", source.name());
    write(offset + done, buffer);
  }
}

void File::sync() const {
  if (const int result = storage().sync(fd()); result < 0) throw IoError(-result, "write", name());
}

// With a flag to wait, this call would report a lost write, and the next sync would not.
void File::start_writeback() const {
  const activity::WatchedCall watched;
  ::sync_file_range(fd(), 0, 0, SYNC_FILE_RANGE_WRITE);
}

void File::drop_cache(Extent extent) const {
  const activity::WatchedCall watched;
  ::posix_fadvise(fd(), static_cast<off_t>(extent.offset), static_cast<off_t>(extent.length),
                  POSIX_FADV_DONTNEED);
}

void File::flush() const {
  const int copy = storage().duplicate(fd());
  if (copy < 0) throw IoError(-copy, "write", name());
  Handle(storage(), copy, name()).close();
}

}  // namespace canny
