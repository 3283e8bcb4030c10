#include "txn/exec/metered_storage.hpp"

#include <fcntl.h>

namespace canny {
namespace {

constexpr size_t large_request = 128 * kib;

}  // namespace

template <class Call>
auto MeteredStorage::metered(CallKind kind, double units, Call call) {
  const Clock::time_point start = Clock::now();
  const auto result = call();
  if (result >= 0) observer_(kind, units, since(start));
  return result;
}

int MeteredStorage::open(int directory, Name name, int flags, uint32_t permissions) {
  const auto call = [&] { return Storage::open(directory, name, flags, permissions); };
  if ((flags & O_DIRECTORY) != 0) return call();
  return metered((flags & O_CREAT) != 0 ? CallKind::create : CallKind::open, 1, call);
}

int MeteredStorage::sync(int fd) {
  return metered(CallKind::sync, 1, [&] { return Storage::sync(fd); });
}

int MeteredStorage::list(int fd, std::vector<DirectoryItem>& result) {
  return metered(CallKind::list, 1, [&] { return Storage::list(fd, result); });
}

int64_t MeteredStorage::read(int fd, uint64_t offset, std::span<char> buffer) {
  const bool is_large = buffer.size() >= large_request;
  return metered(is_large ? CallKind::large_data : CallKind::small_read,
                 is_large ? static_cast<double>(buffer.size()) : 1,
                 [&] { return Storage::read(fd, offset, buffer); });
}

// A small write is paid for at the sync.
int64_t MeteredStorage::write(int fd, uint64_t offset, std::string_view bytes) {
  const auto call = [&] { return Storage::write(fd, offset, bytes); };
  return bytes.size() < large_request
             ? call()
             : metered(CallKind::large_data, static_cast<double>(bytes.size()), call);
}

int MeteredStorage::make_directory(int directory, Name name, uint32_t permissions) {
  return metered(CallKind::create, 1, [&] { return Storage::make_directory(directory, name, permissions); });
}

int MeteredStorage::link(int directory, Name name, int new_directory, Name new_name) {
  return metered(CallKind::name, 1, [&] { return Storage::link(directory, name, new_directory, new_name); });
}

int MeteredStorage::rename(int directory, Name name, int new_directory, Name new_name) {
  return metered(CallKind::name, 1,
                 [&] { return Storage::rename(directory, name, new_directory, new_name); });
}

int MeteredStorage::unlink(int directory, Name name) {
  return metered(CallKind::name, 1, [&] { return Storage::unlink(directory, name); });
}

int MeteredStorage::remove_directory(int directory, Name name) {
  return metered(CallKind::name, 1, [&] { return Storage::remove_directory(directory, name); });
}

int MeteredStorage::set_times(int directory, Name name, std::optional<Timestamp> accessed,
                              std::optional<Timestamp> modified) {
  return metered(CallKind::attribute, 1,
                 [&] { return Storage::set_times(directory, name, accessed, modified); });
}

}  // namespace canny
