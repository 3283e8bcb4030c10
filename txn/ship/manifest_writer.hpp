// Keeps the manifest of an open transaction up with the shipper.
#pragma once

#include <functional>
#include <thread>

#include "txn/format/manifest.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

// All but the constructor, destructor and stop_reporting() need the tree's lock.
class ManifestWriter : Immovable {
 public:
  ManifestWriter(ChangeTree& tree, Manifest& manifest) : tree_(tree), manifest_(manifest) {}
  ~ManifestWriter() { stop_reporting(); }

  [[nodiscard]] const std::string& transaction() const { return manifest_.id(); }

  // Syncs the manifest every second or so, with these figures, on a thread of its own.
  void start_reporting(std::function<Statistics()> statistics);
  void stop_reporting();

  // On return a rollback will look for slots in this old directory, whatever happens.
  void log_staging_directory(TreeLock& lock, Inode& directory);
  // If something has deleted the manifest, makes it again with all that is staged. Throws if another process
  // has taken the transaction over.
  void restore_manifest(TreeLock& lock);
  // True if a manifest had to be made again without proof that nobody had rolled the transaction back.
  [[nodiscard]] bool is_ownership_in_doubt() const { return is_ownership_in_doubt_; }
  // Logs every staged copy again.
  void record_staged();
  // Logs where a node's staged copy is, or that it has none.
  void record(Inode& inode);
  // Logs the changes that ship nothing: further names, moves and removals.
  void record_changes_without_data();

  void visit_outputs(const OutputVisitor& visit) const;
  // What has been logged, whether or not the target could take it.
  [[nodiscard]] const std::map<InodeId, DirectoryRecord>& directories() const { return directories_; }

 private:
  using Visitor = std::function<void(OutputRecord, const Dentry&)>;

  void for_each_output(const Visitor& visit) const;
  void log_path(Inode& directory);
  void append_record_of(Inode& inode);
  void append(const OutputRecord& output, const Dentry& name);

  ChangeTree& tree_;
  Manifest& manifest_;
  const Clock::time_point began_ = Clock::now();
  std::map<InodeId, DirectoryRecord> directories_;
  std::vector<InodeId> rest_;  // the ids that record_changes_without_data() last used

  bool is_ownership_in_doubt_ = false;

  std::mutex mutex_;
  std::condition_variable hushed_;
  bool is_silent_ = true;
  std::thread reporter_;
};

}  // namespace canny
