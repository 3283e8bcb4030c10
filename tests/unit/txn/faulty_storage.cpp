#include "tests/unit/txn/faulty_storage.hpp"

#include <fcntl.h>

#include <array>
#include <cerrno>
#include <random>

namespace canny::test {

void FaultyStorage::end() {
  const std::lock_guard lock(mutex_);
  std::minstd_rand random(faulty_call_ + 1);
  if (fault_ == Fault::reordering_power_cut) cache_.keep_latest_name();
  if (fault_ == Fault::power_cut || fault_ == Fault::reordering_power_cut)
    cache_.cut_power([] { return false; });
  if (fault_ == Fault::partial_power_cut)
    cache_.cut_power([&] { return std::bernoulli_distribution()(random); });
  ::_exit(0);
}

void FaultyStorage::doubt(const Path& path) {
  const std::lock_guard lock(mutex_);
  cache_.doubt(path);
}

bool FaultyStorage::is_faulty(Kind kind) {
  const size_t number = calls_++;
  if (number == faulty_call_) faulty_kind_ = kind;
  if (number <= faulty_call_) return number == faulty_call_;
  return fault_ == Fault::errors_from_then_on ||
         (fault_ == Fault::errors_of_one_kind && kind == faulty_kind_);
}

int FaultyStorage::call(Kind kind, const std::function<int64_t()>& real,
                        const std::function<void()>& on_error) {
  const std::lock_guard lock(mutex_);
  if (!is_faulty(kind)) return static_cast<int>(real());
  fired_ = true;
  if (fault_ == Fault::hidden_name_vanishes) {
    delete_hidden_name();
    return static_cast<int>(real());
  }
  if (fault_ >= Fault::kill) end();
  if (fault_ == Fault::success_reported_as_failure) {
    real();
  } else if (on_error) {
    on_error();
  }
  if (fault_ != Fault::errors_of_one_kind) return -EIO;
  // canny retries the first, waits for room after the second, and may take the third for a lack of support.
  constexpr std::array errors{EIO, EDQUOT, EPERM};
  return -errors.at(faulty_call_ % errors.size());
}

int FaultyStorage::change(Kind kind, int directory, Name name, const std::function<int64_t()>& real) {
  return call(kind, [&] {
    cache_.before_change(directory, name);
    return real();
  });
}

int FaultyStorage::create(Kind kind, int directory, Name name, const std::function<int()>& real) {
  return call(kind, [&] { return cache_.create(directory, name, real); });
}

int FaultyStorage::open(int directory, Name name, int flags, uint32_t permissions) {
  const auto real = [&] { return Storage::open(directory, name, flags, permissions); };
  if ((flags & O_CREAT) == 0) return call(__func__, real);
  return refuses(name) ? -EDQUOT : create("create", directory, name, real);
}

// Only a writer's close can fail in a way that matters.
int FaultyStorage::close(int fd) {
  const bool was_written = (::fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
  const auto lose = [&] { cache_.lose_data(fd); };
  const auto succeed = [&] {
    if (close_drops_unsynced) lose();
    return 0;
  };
  const int result = was_written ? call(__func__, succeed, lose) : 0;
  Storage::close(fd);
  return result;
}

int FaultyStorage::sync(int fd) {
  return call(
      __func__, [&] { return cache_.sync(fd), 0; }, [&] { cache_.lose_data(fd); });
}

int FaultyStorage::sync_file_system(int /*fd*/) {
  return call(__func__, [&] { return cache_.sync_all(), 0; });
}

int FaultyStorage::stat(int directory, Name name, Freshness freshness, Attributes& result) {
  const int status = call(__func__, [&] { return Storage::stat(directory, name, freshness, result); });
  if (status == 0 && result.is_file() && files_are_foreign) ++result.uid;
  return status;
}

int FaultyStorage::access(int directory, Name name, int how) {
  return call(__func__, [&] { return Storage::access(directory, name, how); });
}

int FaultyStorage::list(int fd, std::vector<DirectoryItem>& result) {
  return call(__func__, [&] { return Storage::list(fd, result); });
}

int FaultyStorage::read_link(int directory, Name name, std::string& result) {
  return call(__func__, [&] { return Storage::read_link(directory, name, result); });
}

int64_t FaultyStorage::read(int fd, uint64_t offset, std::span<char> buffer) {
  return call(__func__, [&] { return Storage::read(fd, offset, buffer); });
}

int64_t FaultyStorage::write(int fd, uint64_t offset, std::string_view bytes) {
  return change(__func__, fd, "", [&] { return Storage::write(fd, offset, bytes); });
}

int64_t FaultyStorage::seek(int fd, uint64_t offset, int whence) {
  return call(__func__, [&] { return Storage::seek(fd, offset, whence); });
}

int FaultyStorage::truncate(int fd, uint64_t size) {
  return change(__func__, fd, "", [&] { return Storage::truncate(fd, size); });
}

int FaultyStorage::punch(int fd, uint64_t offset, uint64_t length) {
  return change(__func__, fd, "", [&] { return Storage::punch(fd, offset, length); });
}

int FaultyStorage::make_directory(int directory, Name name, uint32_t permissions) {
  return create(__func__, directory, name,
                [&] { return Storage::make_directory(directory, name, permissions); });
}

int FaultyStorage::make_symlink(int directory, Name name, const std::string& text) {
  return create(__func__, directory, name, [&] { return Storage::make_symlink(directory, name, text); });
}

int FaultyStorage::make_special(int directory, Name name, uint32_t mode, uint64_t device) {
  return create(__func__, directory, name,
                [&] { return Storage::make_special(directory, name, mode, device); });
}

int FaultyStorage::link(int directory, Name name, int new_directory, Name new_name) {
  if (name == unlinkable_name) return -EPERM;
  return create(__func__, new_directory, new_name,
                [&] { return Storage::link(directory, name, new_directory, new_name); });
}

int FaultyStorage::rename(int directory, Name name, int new_directory, Name new_name) {
  if (!fatal_name.empty() && new_name.starts_with(fatal_name)) end();
  if (refuses(new_name)) return -EPERM;
  return call(__func__, [&] {
    return cache_.rename(directory, name, new_directory, new_name,
                         [&] { return Storage::rename(directory, name, new_directory, new_name); });
  });
}

int FaultyStorage::unlink(int directory, Name name) {
  return call(__func__, [&] {
    return cache_.remove(directory, name, [&] { return Storage::unlink(directory, name); });
  });
}

int FaultyStorage::remove_directory(int directory, Name name) {
  return call(__func__, [&] {
    return cache_.remove(directory, name, [&] { return Storage::remove_directory(directory, name); });
  });
}

int FaultyStorage::set_permissions(int directory, Name name, uint32_t permissions) {
  return change(__func__, directory, name,
                [&] { return Storage::set_permissions(directory, name, permissions); });
}

int FaultyStorage::set_owner(int directory, Name name, std::optional<uint32_t> uid,
                             std::optional<uint32_t> gid) {
  return call(__func__, [&] { return Storage::set_owner(directory, name, uid, gid); });
}

int FaultyStorage::set_times(int directory, Name name, std::optional<Timestamp> accessed,
                             std::optional<Timestamp> modified) {
  return change(__func__, directory, name,
                [&] { return Storage::set_times(directory, name, accessed, modified); });
}

int FaultyStorage::list_xattrs(int directory, Name name, std::vector<std::string>& result) {
  return call(__func__, [&] { return Storage::list_xattrs(directory, name, result); });
}

int FaultyStorage::get_xattr(int directory, Name name, const std::string& key, std::string& result) {
  return call(__func__, [&] { return Storage::get_xattr(directory, name, key, result); });
}

int FaultyStorage::set_xattr(int directory, Name name, const std::string& key,
                             const std::optional<std::string>& value) {
  return call(__func__, [&] { return Storage::set_xattr(directory, name, key, value); });
}

}  // namespace canny::test
