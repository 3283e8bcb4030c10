// Sends the records that describe outputs and progress to the manifest, or to the output log once most of
// them are outdated. That bounds the space that a transaction's records take on the target.
#pragma once

#include <functional>
#include <string>

#include "txn/format/manifest.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

class RecordSink : Immovable {
 public:
  RecordSink(ChangeTree& tree, Manifest& manifest);

  // Adds one record, which becomes durable at the next sync of the manifest or the next flush().
  void add(const std::string& record) REQUIRES(tree_mutex);
  // Adds records of directories. They always go to the manifest, because a rollback needs them.
  void add_directories(const std::string& records) REQUIRES(tree_mutex);

  // Writes the output log if it is in use, and starts a new one if most records are outdated. For that,
  // `add_current` must add all records that still hold. Only one thread may call this.
  void flush(TreeLock& lock, const std::function<void()>& add_current) REQUIRES(tree_mutex);

  [[nodiscard]] bool uses_output_log() const REQUIRES(tree_mutex) { return uses_log_; }
  // Replaces all output records so far with those that `add_current` adds. These and later ones go to the
  // manifest.
  void restart_in_manifest(const std::function<void()>& add_current) REQUIRES(tree_mutex);

 private:
  [[nodiscard]] bool is_mostly_outdated() const REQUIRES(tree_mutex);

  ChangeTree& tree_;
  Manifest& manifest_;
  const std::string log_name_;

  bool uses_log_ GUARDED_BY(tree_mutex) = false;
  bool is_log_announced_ GUARDED_BY(tree_mutex) = false;  // The manifest has a record that names the log.
  uint64_t log_length_ GUARDED_BY(tree_mutex) = 0;        // This is 0 if the log must be written afresh.
  std::string pending_ GUARDED_BY(tree_mutex);
  uint64_t records_ GUARDED_BY(tree_mutex) = 0;          // This counts the records in the current file.
  uint64_t initial_records_ GUARDED_BY(tree_mutex) = 0;  // The current file began with this many.
};

}  // namespace canny
