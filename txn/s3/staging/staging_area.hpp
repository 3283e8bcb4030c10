// All that one transaction keeps in a bucket, under the prefix `.canny-<id>/`: its state, the log of its
// hidden names, and their data. doc/s3-protocol.md gives the order of the requests.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "txn/base/object_url.hpp"
#include "txn/s3/staging/change_log.hpp"
#include "txn/s3/staging/data_objects.hpp"
#include "txn/s3/staging/state_object.hpp"

namespace canny::s3 {

// The functions work like the system calls of the same names, and throw an IoError for a failure. Any thread
// may call them. A change is made in memory, and is durable after the next sync(). Only the process that last
// changed the manifest's name may make other changes. Any other process sees the area as it first read it,
// until that name changes.
//
// The manifest's name is different: its creation, renaming and removal are durable on return.
class StagingArea : Immovable {
 public:
  StagingArea(Bucket& bucket, const ObjectUrl& url, const std::string& id, WorkerPool& pool);

  // Call one of these two before any other function. load() does nothing once either has succeeded.
  void begin();
  void load();

  [[nodiscard]] std::optional<NodeId> lookup(NodeId parent, const std::string& name);
  [[nodiscard]] Attributes stat(NodeId id);
  // A listing of the manifest's directory asks the server for the manifest's name.
  [[nodiscard]] std::vector<DirectoryItem> list(NodeId id);
  [[nodiscard]] std::string read_link(NodeId id);
  // Returns where the data of a file is.
  [[nodiscard]] std::vector<DataExtent> extents(NodeId id);
  // Returns the offset, or nothing if there is no more data.
  [[nodiscard]] std::optional<uint64_t> seek(NodeId id, uint64_t offset, int whence);
  // Large extents are always read ahead, unless the caller reads much of one at once.
  size_t read(NodeId id, uint64_t offset, std::span<char> buffer, ReadAhead read_ahead = ReadAhead::no);

  NodeId create(NodeId parent, const std::string& name, uint32_t mode, uint64_t device = 0,
                const std::string& link_text = {});
  void rename(NodeId id, NodeId parent, const std::string& name);
  // Removing the manifest, or its empty directory, deletes all objects of the transaction.
  void remove(NodeId id);
  void write(NodeId id, uint64_t offset, std::string_view bytes);
  void punch_hole(NodeId id, Extent extent);
  void truncate(NodeId id, uint64_t size);
  void set_permissions(NodeId id, uint32_t permissions);
  void set_time(NodeId id, Timestamp modified);

  // Makes all changes durable, to whichever node they were made. Concurrent calls share their requests.
  void sync();
  // Returns true for the manifest's directory, and the files in it. Their bytes are stored in the log.
  [[nodiscard]] bool belongs_to_manifest(NodeId id);
  [[nodiscard]] DataObjects& data() { return data_; }

  // Returns true if this process has found that another one has ended its transaction. It sends no request.
  [[nodiscard]] bool has_lost_manifest();
  // Deletes what this process has written after that.
  void delete_late_objects();

 private:
  // This is one segment of the log, with what must be durable before it and may be deleted after it.
  struct Flush {
    LogSegment segment;
    uint64_t change_count = 0;
    DataId bundles_end = 0;
    std::vector<DataId> unused;
  };

  [[nodiscard]] const Node& get(NodeId id) const REQUIRES(mutex_);
  [[nodiscard]] bool is_manifest(NodeId parent, const std::string& name) const REQUIRES(mutex_);
  [[nodiscard]] bool is_manifest(NodeId id) EXCLUDES(mutex_);
  [[nodiscard]] bool is_manifest_directory(NodeId id) const REQUIRES(mutex_);
  void require_ownership() const REQUIRES(mutex_);
  void record(const Change& change) REQUIRES(mutex_);
  void change_attributes(NodeId id, const std::function<void(Change&)>& edit) EXCLUDES(mutex_);
  void flush() EXCLUDES(mutex_);

  // These are in staging_area_state.cpp.
  void read_tree() REQUIRES(state_mutex_);
  void follow_state() REQUIRES(state_mutex_);
  void add_manifest_directory() REQUIRES(mutex_);
  void refresh_state();
  NodeId create_manifest(NodeId directory, const std::string& name);
  void rename_manifest(const std::string& old_name, const std::string& name);
  void check_log() REQUIRES(state_mutex_);
  void remove_manifest();
  void remove_manifest_directory();
  void delete_objects() REQUIRES(state_mutex_);

  Bucket& bucket_;
  WorkerPool& pool_;
  const std::string directory_name_;
  const std::string directory_key_;  // This ends in a slash.
  DataObjects data_;

  // The lock order is state_mutex_, flushing_, mutex_. The last is never held during a request.
  Mutex state_mutex_;
  StateObject state_ GUARDED_BY(state_mutex_);
  std::atomic<bool> is_loaded_ = false;
  bool is_tree_current_ GUARDED_BY(state_mutex_) = false;  // No other process has changed the log since.
  bool has_owned_ GUARDED_BY(state_mutex_) = false;
  bool is_remnant_ GUARDED_BY(state_mutex_) =
      false;  // The transaction has ended, whatever the state object says.
  bool has_deleted_objects_ GUARDED_BY(state_mutex_) = false;

  // A flush uses these two. The log is read only while this process makes no changes.
  SharedAttempt flushing_;
  ChangeLog log_;
  std::optional<Flush> unfinished_flush_;

  Mutex mutex_;
  StagedTree tree_ GUARDED_BY(mutex_);
  uint64_t generation_ GUARDED_BY(mutex_) = 0;  // This is 0 unless this process may make changes.
  bool is_ending_ GUARDED_BY(mutex_) = false;   // All is about to be deleted, so nothing needs a sync.
  bool lacks_manifest_ GUARDED_BY(mutex_) = false;
  std::string pending_ GUARDED_BY(mutex_);  // These records are in no segment yet.
  uint64_t change_count_ GUARDED_BY(mutex_) = 0;
  std::atomic<uint64_t> durable_count_ = 0;
};

}  // namespace canny::s3
