// The Storage through which the engine stages output in a bucket, and keeps its manifests there.
//
// The target appears as a directory that has only hidden names. Each of those, with all that is below it,
// belongs to the StagingArea of the transaction that it names. There are no hard links, extended attributes,
// owners or locks, and modes forbid nothing.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "txn/api/tuning.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/s3/staging/staging_area.hpp"

namespace canny::s3 {

// A failed request throws its IoError instead of returning an errno, which would lose the server's reason.
class BucketStorage final : public Storage {
 public:
  BucketStorage(Bucket& bucket, ObjectUrl url, OpenTarget& target)
      : bucket_(bucket), url_(std::move(url)), target_(target) {}

  // Reads the area from the bucket when it is first needed.
  [[nodiscard]] StagingArea& area(std::string_view id);
  [[nodiscard]] std::map<std::string, StagingArea*> known_areas() EXCLUDES(mutex_);
  // From now on, the target shows only the names of this process's own transaction, and so a writer never
  // waits for the server to look at it. ObjectStore::begin() says what a tool's syncs do.
  void begin(WriterKind writer) {
    is_writing_ = true;
    defers_syncs_ = writer == WriterKind::tool;
  }

  int open(int directory, Name name, int flags, uint32_t permissions) override;
  int duplicate(int fd) override;
  int reopen(int fd, int /*access*/) override { return duplicate(fd); }
  int close(int fd) override;
  int sync(int fd) override;
  int sync_file_system(int /*fd*/) override { return -ENOTSUP; }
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
  void start_writeback(int /*fd*/) override {}
  void drop_cache(int /*fd*/, uint64_t /*offset*/, uint64_t /*length*/) override {}
  int lock_range(int /*fd*/, int /*command*/, struct flock& /*range*/) override { return -ENOLCK; }
  int lock_file(int /*fd*/, int /*how*/) override { return -ENOLCK; }
  int make_directory(int directory, Name name, uint32_t permissions) override;
  int make_symlink(int directory, Name name, const std::string& text) override;
  int make_special(int directory, Name name, uint32_t mode, uint64_t device) override;
  int link(int /*directory*/, Name /*name*/, int /*new_directory*/, Name /*new_name*/) override {
    return -ENOTSUP;
  }
  int rename(int directory, Name name, int new_directory, Name new_name) override;
  int unlink(int directory, Name name) override;
  int remove_directory(int directory, Name name) override;
  int set_permissions(int directory, Name name, uint32_t permissions) override;
  int set_owner(int directory, Name name, std::optional<uint32_t> uid, std::optional<uint32_t> gid) override;
  int set_times(int directory, Name name, std::optional<Timestamp> accessed,
                std::optional<Timestamp> modified) override;
  int list_xattrs(int /*directory*/, Name /*name*/, std::vector<std::string>& /*result*/) override {
    return -ENOTSUP;
  }
  int get_xattr(int /*directory*/, Name /*name*/, const std::string& /*key*/,
                std::string& /*result*/) override {
    return -ENOTSUP;
  }
  int set_xattr(int /*directory*/, Name /*name*/, const std::string& /*key*/,
                const std::optional<std::string>& /*value*/) override {
    return -ENOTSUP;
  }

 private:
  // Without an area, this is the target itself.
  struct Entry {
    StagingArea* area = nullptr;
    NodeId node = top_node;
  };

  [[nodiscard]] StagingArea& unloaded_area(std::string_view id) EXCLUDES(mutex_);
  [[nodiscard]] Entry entry_of(int fd) EXCLUDES(mutex_);
  // Returns the directory as a node of the area in which the name would be. The area is null if there is
  // none.
  [[nodiscard]] Entry parent_of(int directory, Name name);
  [[nodiscard]] std::optional<Entry> find(int directory, Name name);
  // These two return an errno unless the entry, or the place for a new one, is in an area.
  int with_entry(int directory, Name name, const std::function<int(StagingArea&, NodeId)>& action);
  int create(int directory, Name name, uint32_t mode, uint64_t device = 0, const std::string& link_text = {});
  int add_descriptor(Entry entry) EXCLUDES(mutex_);
  void list_target(std::vector<DirectoryItem>& result);

  Bucket& bucket_;
  const ObjectUrl url_;
  OpenTarget& target_;
  const Timestamp opened_ = Timestamp::now();
  std::atomic<bool> is_writing_ = false;
  std::atomic<bool> defers_syncs_ = false;
  // The areas make requests in parallel while their callers hold locks or buffers. In the target's pool,
  // those could wait for ever for workers that are waiting for the callers.
  WorkerPool pool_{tuning::staging_request_workers};

  Mutex mutex_;
  std::map<std::string, std::unique_ptr<StagingArea>, std::less<>> areas_ GUARDED_BY(mutex_);
  std::unordered_map<int, Entry> descriptors_ GUARDED_BY(mutex_);
  std::vector<int> closed_ GUARDED_BY(mutex_);  // These numbers can be used again.
};

}  // namespace canny::s3
