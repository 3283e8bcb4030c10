#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

size_t File::read_some(uint64_t offset, std::span<char> buffer) const {
  const int64_t count = storage().read(fd(), offset, buffer);
  if (count < 0) throw IoError(static_cast<int>(-count), "read", name());
  return static_cast<size_t>(count);
}

size_t File::read(uint64_t offset, std::span<char> buffer) const {
  size_t filled = 0;
  while (filled < buffer.size()) {
    const size_t count = read_some(offset + filled, buffer.subspan(filled));
    if (count == 0) break;
    filled += count;
  }
  return filled;
}

// The size from stat may come from the client's cache, so the function reads until it reaches the end of the
// file.
std::string File::read_all() const {
  std::string bytes;
  size_t filled = 0;
  for (size_t buffer_size = metadata().stat(Freshness::fresh).size + 1; filled == bytes.size();
       buffer_size *= 2) {
    bytes.resize(buffer_size);
    filled += read(filled, std::span(bytes).subspan(filled));
  }
  bytes.resize(filled);
  return bytes;
}

std::optional<Extent> File::first_data_extent(Extent extent) const {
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

std::vector<Extent> File::data_extents(Extent extent) const {
  std::vector<Extent> found;
  while (const auto data = first_data_extent(extent)) {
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

void File::zero_range(Extent extent) const {
  if (write_guard_) write_guard_();
  const int result = storage().punch_hole(fd(), extent.offset, extent.length);
  if (result == 0) return;
  if (result != -ENOTSUP && result != -ENOSYS) throw IoError(-result, "make a hole in", name());

  const std::string zeros(std::min(tuning::file_copy_buffer_size, extent.length), '\0');
  const uint64_t end = std::min(extent.end(), metadata().stat().size);
  if (end <= extent.offset) return;
  for (const Extent data : data_extents({extent.offset, end - extent.offset})) {
    for (uint64_t offset = data.offset; offset < data.end(); offset += zeros.size()) {
      write(offset, std::string_view(zeros).substr(0, data.end() - offset));
    }
  }
}

void File::copy_from(const File& source, Extent extent, uint64_t offset) const {
  for (const Extent data : source.data_extents(extent))
    overwrite_from(source, data, offset + (data.offset - extent.offset));
}

void File::overwrite_from(const File& source, Extent extent, uint64_t offset) const {
  std::string buffer;
  for (uint64_t done = 0; done < extent.length; done += buffer.size()) {
    buffer.resize(std::min(tuning::file_copy_buffer_size, extent.length - done));
    if (source.read(extent.offset + done, buffer) != buffer.size())
      throw IoError(ENODATA, "read", source.name());
    write(offset + done, buffer);
  }
}

void File::sync() const {
  if (const int result = storage().sync(fd()); result < 0) throw IoError(-result, "write", name());
}

void File::start_writeback() const { storage().start_writeback(fd()); }

void File::drop_cache(Extent extent) const { storage().drop_cache(fd(), extent.offset, extent.length); }

File File::reopen_for_locking() const {
  for (const int access : {O_RDWR, O_RDONLY, O_WRONLY}) {
    if (const int opened = storage().reopen(fd(), access); opened >= 0) return {storage(), opened, name()};
  }
  throw IoError(ENOLCK, "lock", "a file");
}

// The kernel flushes a file whenever any of its descriptors is closed, so closing a duplicate is enough.
void File::flush() const {
  const int copy = storage().duplicate(fd());
  if (copy < 0) throw IoError(-copy, "write", name());
  Handle(storage(), copy, name()).close();
}

}  // namespace canny
