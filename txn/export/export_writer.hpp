// Writes the entries of an export into a directory of a workspace.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/base/mutex.hpp"
#include "txn/exec/worker_pool.hpp"
#include "txn/export/export.hpp"
#include "txn/export/export_item.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

class ExportWriter {
 public:
  explicit ExportWriter(const ExportDestination& destination)
      : workspace_(destination.workspace), replaceable_(destination.replaceable) {}

  // Writes `count` items in parallel and in any order, and creates the directories above them. The pool's
  // threads call `item_at`, which may return nothing to skip an item. The paths are relative to `directory`.
  void write(WorkerPool& pool, const Path& directory, size_t count,
             const std::function<std::optional<ExportItem>(size_t)>& item_at);
  // Call this once, after the last write().
  ExportReport finish();

 private:
  InodeId make_directories(const Path& path) EXCLUDES(mutex_);
  void remove_earlier_copy(InodeId directory, const Path& path);
  void write_item(const ExportItem& item) EXCLUDES(mutex_);

  Workspace& workspace_;
  const std::set<std::string>& replaceable_;

  Mutex mutex_;  // This also keeps two threads from creating the same directory.
  ExportReport report_ GUARDED_BY(mutex_);
  // These attributes are set last, because creating entries changes a directory's mtime.
  std::vector<std::pair<InodeId, AttributeChange>> directory_attributes_ GUARDED_BY(mutex_);
};

}  // namespace canny
