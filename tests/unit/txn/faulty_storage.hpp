// A test double of Storage that injects a fault at one chosen call, and otherwise makes the real system
// calls. Some faults end the process, so a test must use this class in a child process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tests/unit/txn/disk_cache.hpp"
#include "txn/base/mutex.hpp"
#include "txn/storage/storage.hpp"

namespace canny::test {

// Says what happens at the chosen call. `kill` and all later values end the process.
enum class Fault {
  error_once,                   // The call fails.
  errors_from_then_on,          // The call and all later calls fail.
  errors_of_one_kind,           // The call and all later calls of its kind fail. Other kinds of call work.
  success_reported_as_failure,  // The call takes effect, but reports an error.
  hidden_name_vanishes,         // A hidden name is deleted, as by a purge. The call itself then runs.
  kill,                         // The process ends, and all of its changes remain.
  power_cut,                    // All changes that were not synced are lost.
  partial_power_cut,            // About half of them are lost, chosen at random with a fixed seed.
  reordering_power_cut,         // All of them are lost, except for the latest change of a name.
};

// This class implements Storage directly, so that it fails to compile until it handles a newly added call.
// Any thread may make the calls of Storage. The calls that count as fault points run one at a time.
class FaultyStorage final : public Storage {
 public:
  // The fault happens at the fault point with the number `faulty_call`, where the first has the number 0.
  // `fired` is set to true at that call, before the fault can end the process. See DiskCache for
  // `backup_directory`.
  FaultyStorage(Fault fault, size_t faulty_call, const Path& backup_directory, bool& fired)
      : fault_(fault), faulty_call_(faulty_call), fired_(fired), cache_(backup_directory) {}

  // Ends the process. If the fault is a power cut, the function first reverts the changes that were not
  // synced.
  [[noreturn]] void end_process();

  // Registers an entry that was created without this Storage, so that a power cut removes it unless it is
  // synced.
  void treat_as_unsynced(const Path& path);

  [[nodiscard]] Fault fault() const { return fault_; }

  // Fault::hidden_name_vanishes runs this function, which must not call this Storage.
  std::function<void()> delete_hidden_name;

  // The following settings apply in addition to the fault.

  // Creating a file fails with EDQUOT, and a rename fails with EPERM, if this function is true for the new
  // name.
  std::function<bool(Name)> refuses = [](Name) { return false; };
  // If this prefix is not empty, a rename to a name that begins with it ends the process.
  std::string fatal_rename_prefix;
  // If this is true, closing a file discards its unsynced data. A reader on another node can see that on
  // Lustre.
  bool close_drops_unsynced = false;
  // If this is true, stat reports that every regular file belongs to another user.
  bool files_are_foreign = false;
  // A hard link to a file with this name fails with EPERM.
  std::string unlinkable_name = "unlinkable";

  int open(int directory, Name name, int flags, uint32_t permissions) override;
  int duplicate(int fd) override;
  int reopen(int fd, int access) override;
  int close(int fd) override;
  int sync(int fd) override;
  int sync_file_system(int fd) override;

  int stat(int directory, Name name, Freshness freshness, Attributes& result) override;
  int stat_file_system(int fd, struct statvfs& result) override;
  int file_system_type(int fd, uint64_t& result) override;
  int access(int directory, Name name, int how) override;
  int list(int fd, std::vector<DirectoryItem>& result) override;
  int read_link(int directory, Name name, std::string& result) override;

  int64_t read(int fd, uint64_t offset, std::span<char> buffer) override;
  int64_t write(int fd, uint64_t offset, std::string_view bytes) override;
  int64_t seek(int fd, uint64_t offset, int whence) override;
  int truncate(int fd, uint64_t size) override;
  int punch_hole(int fd, uint64_t offset, uint64_t length) override;

  void start_writeback(int fd) override;
  void drop_cache(int fd, uint64_t offset, uint64_t length) override;

  int lock_range(int fd, int command, struct flock& range) override;
  int lock_file(int fd, int how) override;

  int make_directory(int directory, Name name, uint32_t permissions) override;
  int make_symlink(int directory, Name name, const std::string& text) override;
  int make_special(int directory, Name name, uint32_t mode, uint64_t device) override;
  int link(int directory, Name name, int new_directory, Name new_name) override;
  int rename(int directory, Name name, int new_directory, Name new_name) override;
  int unlink(int directory, Name name) override;
  int remove_directory(int directory, Name name) override;

  int set_permissions(int directory, Name name, uint32_t permissions) override;
  int set_owner(int directory, Name name, std::optional<uint32_t> uid, std::optional<uint32_t> gid) override;
  int set_times(int directory, Name name, std::optional<Timestamp> accessed,
                std::optional<Timestamp> modified) override;

  int list_xattrs(int directory, Name name, std::vector<std::string>& result) override;
  int get_xattr(int directory, Name name, const std::string& key, std::string& result) override;
  int set_xattr(int directory, Name name, const std::string& key,
                const std::optional<std::string>& value) override;

 private:
  using Kind = std::string_view;  // The kind of a call is the name of its function.

  [[noreturn]] void end_process_locked() REQUIRES(mutex_);
  // Counts a fault point, and returns true if the fault applies to it.
  bool count_call(Kind kind) REQUIRES(mutex_);

  // Runs `real` as one fault point. If the fault makes the call fail without effect, `on_error` runs instead.
  // Both functions run with `mutex_` held.
  int call(Kind kind, const std::function<int64_t()>& real, const std::function<void()>& on_error = {})
      EXCLUDES(mutex_);
  // These functions work like call(), and also tell the DiskCache that the entry is changed or created.
  int change(Kind kind, int directory, Name name, const std::function<int64_t()>& real);
  int create(Kind kind, int directory, Name name, const std::function<int()>& real);

  Storage& posix_ = Storage::real();
  const Fault fault_;
  const size_t faulty_call_;
  bool& fired_;

  Mutex mutex_;
  DiskCache cache_ GUARDED_BY(mutex_);
  size_t calls_ GUARDED_BY(mutex_) = 0;
  Kind faulty_kind_ GUARDED_BY(mutex_);
};

}  // namespace canny::test
