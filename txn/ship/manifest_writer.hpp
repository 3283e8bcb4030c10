// Writes to the manifest what the shipper has staged, so that another process can list, export or roll back
// the transaction after a crash.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "txn/base/mutex.hpp"
#include "txn/format/manifest.hpp"
#include "txn/ship/name_log.hpp"
#include "txn/ship/record_sink.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

class ManifestWriter : Immovable {
 public:
  ManifestWriter(ChangeTree& tree, Manifest& manifest)
      : tree_(tree), manifest_(manifest), sink_(tree, manifest), name_log_(tree, manifest) {}
  ~ManifestWriter() { stop_reporting(); }

  [[nodiscard]] const std::string& transaction() const { return manifest_.id(); }

  // Starts a thread that appends the statistics to the manifest and syncs it, about once a second.
  void start_reporting(std::function<Statistics()> statistics);
  // Waits for that thread to end. The thread may need the tree lock, so the caller must not hold it.
  void stop_reporting() EXCLUDES(tree_mutex);

  // Call this before the first slot is created in an old directory. On return, the manifest has a synced
  // record of the directory, so a rollback after any crash searches it for slots.
  void log_staging_directory(TreeLock& lock, Inode& directory) REQUIRES(tree_mutex);
  // If another program has deleted the manifest, this writes it again with all that is staged. It throws if
  // another canny process has taken the transaction over.
  void restore_manifest(TreeLock& lock) REQUIRES(tree_mutex);
  // Returns true if the manifest was written again, and a forced rollback may have been what deleted it.
  [[nodiscard]] bool is_ownership_in_doubt() const { return is_ownership_in_doubt_; }

  // These four append records, which become durable at the next sync.
  // Records where the inode's staged copy is, or that it has none.
  void record(Inode& inode) REQUIRES(tree_mutex);
  // Does the same for an inode that has not shipped again, and so keeps its timings.
  void record_again(const Inode& inode) REQUIRES(tree_mutex) { append_record_of(inode); }
  // Records every staged copy again, in the manifest itself.
  void record_staged() REQUIRES(tree_mutex);
  // Records the changes that ship no data: extra hard links, renames and removals. Call this after a drain
  // and after stop_reporting(). The manifest itself then has all records, so that no commit depends on the
  // output log.
  void record_changes_without_data() REQUIRES(tree_mutex);

  void visit_outputs(const OutputVisitor& visit) const REQUIRES(tree_mutex);
  // Returns the directories that have been recorded, whether or not the records have reached the target.
  [[nodiscard]] const std::map<InodeId, DirectoryRecord>& directories() const REQUIRES(tree_mutex) {
    return directories_;
  }

 private:
  using Visitor = NameLog::RecordVisitor;

  void report_until_stopped(const std::function<Statistics()>& statistics);
  void report(const Statistics& statistics, bool has_changed, bool is_last);
  void visit_outputs_of(const Inode& inode, const Visitor& visit) const REQUIRES(tree_mutex);
  [[nodiscard]] std::string encode_directories() const REQUIRES(tree_mutex);
  void append_staged() REQUIRES(tree_mutex);
  void log_path(Inode& directory) REQUIRES(tree_mutex);
  void append_record_of(const Inode& inode) REQUIRES(tree_mutex);
  void append(const OutputRecord& output, const Dentry& name) REQUIRES(tree_mutex);

  ChangeTree& tree_;
  Manifest& manifest_;
  RecordSink sink_;
  NameLog name_log_;
  const Clock::time_point began_ = Clock::now();
  std::map<InodeId, DirectoryRecord> directories_ GUARDED_BY(tree_mutex);
  // The last call of record_changes_without_data() used these ids. The next call cancels those records.
  std::vector<InodeId> ids_without_data_ GUARDED_BY(tree_mutex);
  // The timer thread sets this, and the thread that commits reads it.
  std::atomic<bool> is_ownership_in_doubt_ = false;

  Mutex reporter_mutex_;  // This is taken before the tree lock.
  ConditionVariable stop_requested_;
  bool should_stop_ GUARDED_BY(reporter_mutex_) = false;
  std::thread reporter_;
};

}  // namespace canny
