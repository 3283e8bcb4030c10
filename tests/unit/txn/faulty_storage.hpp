// Real storage on which one call, counted from the first, goes wrong. For a process of its own.
#pragma once

#include <mutex>

#include "tests/unit/txn/disk_cache.hpp"
#include "txn/storage/storage.hpp"

namespace canny::test {

enum class Fault {
  error_once,
  errors_from_then_on,
  errors_of_one_kind,  // from then on, all calls like that one fail, and the others work
  success_reported_as_failure,
  hidden_name_vanishes,  // as by a purge; the call itself goes ahead
  kill,
  power_cut,             // forgets all that was not synced
  partial_power_cut,     // forgets a seeded half of it
  reordering_power_cut,  // forgets all of it but the latest change of a name
};

class FaultyStorage final : public Storage {
 public:
  // `fired` is set when the call comes, just before the process ends if that is the fault.
  FaultyStorage(Fault fault, size_t call, const Path& attic, bool& fired)
      : fault_(fault), faulty_call_(call), fired_(fired), cache_(attic) {}

  // Ends the process, with a power cut if that is the fault.
  [[noreturn]] void end();

  // A power cut is to take this entry, which was made by other means, unless it is synced first.
  void doubt(const Path& path);

  [[nodiscard]] Fault fault() const { return fault_; }

  // What Fault::hidden_name_vanishes does.
  std::function<void()> delete_hidden_name;

  // Apart from the fault: these names cannot be given to a file, and a rename onto one that starts so ends
  // the process.
  std::function<bool(Name)> refuses = [](Name) { return false; };
  std::string fatal_name;
  // As on Lustre, for a reader on another node: what was closed without a sync has not arrived.
  bool close_drops_unsynced = false;
  // Every regular file seems to be somebody else's.
  bool files_are_foreign = false;
  // It can be given no further name.
  std::string unlinkable_name = "unlinkable";

  int open(int directory, Name name, int flags, uint32_t permissions) override;
  int close(int fd) override;
  int sync(int fd) override;
  int sync_file_system(int fd) override;
  int stat(int directory, Name name, Freshness freshness, Attributes& result) override;
  int access(int directory, Name name, int how) override;
  int list(int fd, std::vector<DirectoryItem>& result) override;
  int read_link(int directory, Name name, std::string& result) override;
  int64_t read(int fd, uint64_t offset, std::span<char> buffer) override;
  int64_t write(int fd, uint64_t offset, std::string_view bytes) override;
  int64_t seek(int fd, uint64_t offset, int whence) override;
  int truncate(int fd, uint64_t size) override;
  int punch(int fd, uint64_t offset, uint64_t length) override;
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
  using Kind = std::string_view;  // the name of a call

  bool is_faulty(Kind kind);
  int call(Kind kind, const std::function<int64_t()>& real, const std::function<void()>& on_error = {});
  int change(Kind kind, int directory, Name name, const std::function<int64_t()>& real);
  int create(Kind kind, int directory, Name name, const std::function<int()>& real);

  const Fault fault_;
  const size_t faulty_call_;
  bool& fired_;
  std::recursive_mutex mutex_;
  DiskCache cache_;
  size_t calls_ = 0;
  Kind faulty_kind_;
};

}  // namespace canny::test
