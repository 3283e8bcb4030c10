#include "tests/unit/txn/faulty_storage.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <random>

namespace canny::test {

void FaultyStorage::end_process() {
  const MutexLock lock(mutex_);
  end_process_locked();
}

void FaultyStorage::end_process_locked() {
  std::minstd_rand random(faulty_call_ + 1);
  if (fault_ == Fault::reordering_power_cut) cache_.keep_latest_name_change();
  if (fault_ == Fault::power_cut || fault_ == Fault::reordering_power_cut)
    cache_.cut_power([] { return false; });
  if (fault_ == Fault::partial_power_cut)
    cache_.cut_power([&] { return std::bernoulli_distribution()(random); });
  ::_exit(0);
}

void FaultyStorage::treat_as_unsynced(const Path& path) {
  const MutexLock lock(mutex_);
  cache_.treat_as_unsynced(path);
}

bool FaultyStorage::count_call(Kind kind) {
  const size_t number = calls_++;
  if (number == faulty_call_) faulty_kind_ = kind;
  if (number <= faulty_call_) return number == faulty_call_;
  return fault_ == Fault::errors_from_then_on ||
         (fault_ == Fault::errors_of_one_kind && kind == faulty_kind_);
}

int FaultyStorage::call(Kind kind, const std::function<int64_t()>& real,
                        const std::function<void()>& on_error) {
  const MutexLock lock(mutex_);
  if (!count_call(kind)) return static_cast<int>(real());
  fired_ = true;
  if (fault_ == Fault::hidden_name_vanishes) {
    delete_hidden_name();
    return static_cast<int>(real());
  }
  if (fault_ >= Fault::kill) end_process_locked();
  if (fault_ == Fault::success_reported_as_failure) {
    real();
  } else if (on_error) {
    on_error();
  }
  if (fault_ != Fault::errors_of_one_kind) return -EIO;
  // canny handles each of these errors differently. It retries after EIO, waits for space after EDQUOT, and
  // may conclude from EPERM that the file system does not support the call.
  constexpr std::array errors{EIO, EDQUOT, EPERM};
  return -errors.at(faulty_call_ % errors.size());
}

int FaultyStorage::change(Kind kind, int directory, Name name, const std::function<int64_t()>& real) {
  return call(kind, [&]() REQUIRES(mutex_) {
    cache_.before_change(directory, name);
    return real();
  });
}

int FaultyStorage::create(Kind kind, int directory, Name name, const std::function<int()>& real) {
  return call(kind, [&]() REQUIRES(mutex_) { return cache_.create(directory, name, real); });
}

int FaultyStorage::open(int directory, Name name, int flags, uint32_t permissions) {
  const auto real = [&] { return posix_.open(directory, name, flags, permissions); };
  if ((flags & O_CREAT) == 0) return call(__func__, real);
  return refuses(name) ? -EDQUOT : create("create", directory, name, real);
}

// Only the close of a file that is open for writing is a fault point, because no other close can lose data.
int FaultyStorage::close(int fd) {
  const bool was_written = (::fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
  const auto lose_data = [&]() REQUIRES(mutex_) { cache_.lose_data(fd); };
  const auto succeed = [&]() REQUIRES(mutex_) {
    if (close_drops_unsynced) lose_data();
    return 0;
  };
  const int result = was_written ? call(__func__, succeed, lose_data) : 0;
  posix_.close(fd);
  return result;
}

int FaultyStorage::sync(int fd) {
  const auto succeed = [&]() REQUIRES(mutex_) {
    cache_.sync(fd);
    return 0;
  };
  return call(__func__, succeed, [&]() REQUIRES(mutex_) { cache_.lose_data(fd); });
}

int FaultyStorage::sync_file_system(int /*fd*/) {
  return call(__func__, [&]() REQUIRES(mutex_) {
    cache_.sync_all();
    return 0;
  });
}

int FaultyStorage::stat(int directory, Name name, Freshness freshness, Attributes& result) {
  const int status = call(__func__, [&] { return posix_.stat(directory, name, freshness, result); });
  if (status == 0 && result.is_file() && files_are_foreign) ++result.uid;
  return status;
}

int FaultyStorage::access(int directory, Name name, int how) {
  return call(__func__, [&] { return posix_.access(directory, name, how); });
}

int FaultyStorage::list(int fd, std::vector<DirectoryItem>& result) {
  return call(__func__, [&] { return posix_.list(fd, result); });
}

int FaultyStorage::read_link(int directory, Name name, std::string& result) {
  return call(__func__, [&] { return posix_.read_link(directory, name, result); });
}

int64_t FaultyStorage::read(int fd, uint64_t offset, std::span<char> buffer) {
  return call(__func__, [&] { return posix_.read(fd, offset, buffer); });
}

int64_t FaultyStorage::write(int fd, uint64_t offset, std::string_view bytes) {
  return change(__func__, fd, "", [&] { return posix_.write(fd, offset, bytes); });
}

int64_t FaultyStorage::seek(int fd, uint64_t offset, int whence) {
  return call(__func__, [&] { return posix_.seek(fd, offset, whence); });
}

int FaultyStorage::truncate(int fd, uint64_t size) {
  return change(__func__, fd, "", [&] { return posix_.truncate(fd, size); });
}

int FaultyStorage::punch_hole(int fd, uint64_t offset, uint64_t length) {
  return change(__func__, fd, "", [&] { return posix_.punch_hole(fd, offset, length); });
}

int FaultyStorage::make_directory(int directory, Name name, uint32_t permissions) {
  return create(__func__, directory, name,
                [&] { return posix_.make_directory(directory, name, permissions); });
}

int FaultyStorage::make_symlink(int directory, Name name, const std::string& text) {
  return create(__func__, directory, name, [&] { return posix_.make_symlink(directory, name, text); });
}

int FaultyStorage::make_special(int directory, Name name, uint32_t mode, uint64_t device) {
  return create(__func__, directory, name,
                [&] { return posix_.make_special(directory, name, mode, device); });
}

int FaultyStorage::link(int directory, Name name, int new_directory, Name new_name) {
  if (name == unlinkable_name) return -EPERM;
  return create(__func__, new_directory, new_name,
                [&] { return posix_.link(directory, name, new_directory, new_name); });
}

int FaultyStorage::rename(int directory, Name name, int new_directory, Name new_name) {
  if (!fatal_rename_prefix.empty() && new_name.starts_with(fatal_rename_prefix)) end_process();
  if (refuses(new_name)) return -EPERM;
  return call(__func__, [&]() REQUIRES(mutex_) {
    return cache_.rename(directory, name, new_directory, new_name,
                         [&] { return posix_.rename(directory, name, new_directory, new_name); });
  });
}

int FaultyStorage::unlink(int directory, Name name) {
  return call(__func__, [&]() REQUIRES(mutex_) {
    return cache_.remove(directory, name, [&] { return posix_.unlink(directory, name); });
  });
}

int FaultyStorage::remove_directory(int directory, Name name) {
  return call(__func__, [&]() REQUIRES(mutex_) {
    return cache_.remove(directory, name, [&] { return posix_.remove_directory(directory, name); });
  });
}

int FaultyStorage::set_permissions(int directory, Name name, uint32_t permissions) {
  return change(__func__, directory, name,
                [&] { return posix_.set_permissions(directory, name, permissions); });
}

int FaultyStorage::set_owner(int directory, Name name, std::optional<uint32_t> uid,
                             std::optional<uint32_t> gid) {
  return call(__func__, [&] { return posix_.set_owner(directory, name, uid, gid); });
}

int FaultyStorage::set_times(int directory, Name name, std::optional<Timestamp> accessed,
                             std::optional<Timestamp> modified) {
  return change(__func__, directory, name,
                [&] { return posix_.set_times(directory, name, accessed, modified); });
}

int FaultyStorage::list_xattrs(int directory, Name name, std::vector<std::string>& result) {
  return call(__func__, [&] { return posix_.list_xattrs(directory, name, result); });
}

int FaultyStorage::get_xattr(int directory, Name name, const std::string& key, std::string& result) {
  return call(__func__, [&] { return posix_.get_xattr(directory, name, key, result); });
}

int FaultyStorage::set_xattr(int directory, Name name, const std::string& key,
                             const std::optional<std::string>& value) {
  return call(__func__, [&] { return posix_.set_xattr(directory, name, key, value); });
}

// The remaining calls change nothing on the target, and are not fault points.

int FaultyStorage::duplicate(int fd) { return posix_.duplicate(fd); }

int FaultyStorage::stat_file_system(int fd, struct statvfs& result) {
  return posix_.stat_file_system(fd, result);
}

int FaultyStorage::file_system_type(int fd, uint64_t& result) { return posix_.file_system_type(fd, result); }

void FaultyStorage::start_writeback(int fd) { posix_.start_writeback(fd); }

void FaultyStorage::drop_cache(int fd, uint64_t offset, uint64_t length) {
  posix_.drop_cache(fd, offset, length);
}

// Only the view takes locks, and the fault sweep does not use the view.
int FaultyStorage::reopen(int fd, int access) { return posix_.reopen(fd, access); }

int FaultyStorage::lock_range(int fd, int command, struct flock& range) {
  return posix_.lock_range(fd, command, range);
}

int FaultyStorage::lock_file(int fd, int how) { return posix_.lock_file(fd, how); }

}  // namespace canny::test
