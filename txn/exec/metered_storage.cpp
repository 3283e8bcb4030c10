#include "txn/exec/metered_storage.hpp"

#include <fcntl.h>

#include "txn/api/tuning.hpp"

namespace canny {

template <class Call>
auto MeteredStorage::metered(CallKind kind, double units, Call call) {
  const Clock::time_point start = Clock::now();
  const auto result = call();
  if (result >= 0) observer_(kind, units, since(start));
  return result;
}

int MeteredStorage::open(int directory, Name name, int flags, uint32_t permissions) {
  const auto call = [&] { return ForwardingStorage::open(directory, name, flags, permissions); };
  if ((flags & O_DIRECTORY) != 0) return call();
  return metered((flags & O_CREAT) != 0 ? CallKind::create : CallKind::open, 1, call);
}

int MeteredStorage::sync(int fd) {
  return metered(CallKind::sync, 1, [&] { return ForwardingStorage::sync(fd); });
}

int MeteredStorage::list(int fd, std::vector<DirectoryItem>& result) {
  return metered(CallKind::list, 1, [&] { return ForwardingStorage::list(fd, result); });
}

int64_t MeteredStorage::read(int fd, uint64_t offset, std::span<char> buffer) {
  const auto call = [&] { return ForwardingStorage::read(fd, offset, buffer); };
  if (buffer.size() < tuning::min_metered_data_request) return metered(CallKind::small_read, 1, call);
  return metered(CallKind::large_data, static_cast<double>(buffer.size()), call);
}

// A small write is not measured, because the client buffers it and the following sync pays its cost.
int64_t MeteredStorage::write(int fd, uint64_t offset, std::string_view bytes) {
  const auto call = [&] { return ForwardingStorage::write(fd, offset, bytes); };
  if (bytes.size() < tuning::min_metered_data_request) return call();
  return metered(CallKind::large_data, static_cast<double>(bytes.size()), call);
}

int MeteredStorage::make_directory(int directory, Name name, uint32_t permissions) {
  return metered(CallKind::create, 1,
                 [&] { return ForwardingStorage::make_directory(directory, name, permissions); });
}

int MeteredStorage::link(int directory, Name name, int new_directory, Name new_name) {
  return metered(CallKind::name_change, 1,
                 [&] { return ForwardingStorage::link(directory, name, new_directory, new_name); });
}

int MeteredStorage::rename(int directory, Name name, int new_directory, Name new_name) {
  return metered(CallKind::name_change, 1,
                 [&] { return ForwardingStorage::rename(directory, name, new_directory, new_name); });
}

int MeteredStorage::unlink(int directory, Name name) {
  return metered(CallKind::name_change, 1, [&] { return ForwardingStorage::unlink(directory, name); });
}

int MeteredStorage::remove_directory(int directory, Name name) {
  return metered(CallKind::name_change, 1,
                 [&] { return ForwardingStorage::remove_directory(directory, name); });
}

int MeteredStorage::set_times(int directory, Name name, std::optional<Timestamp> accessed,
                              std::optional<Timestamp> modified) {
  return metered(CallKind::attribute, 1,
                 [&] { return ForwardingStorage::set_times(directory, name, accessed, modified); });
}

}  // namespace canny
