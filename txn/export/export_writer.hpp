#pragma once

#include <mutex>

#include "txn/exec/worker_pool.hpp"
#include "txn/stored.hpp"

namespace canny {

struct ExportItem {
  std::string path;
  Attributes attributes;
  std::string link_text;
  bool is_complete = true;
  std::function<void(const OpenFile&)> copy;  // for a regular file
};

// Puts items into a directory of a workspace, in any order, making the directories above them.
class ExportWriter {
 public:
  ExportWriter(Workspace& workspace, InodeId top) : workspace_(workspace), top_(top) {}

  ExportReport write(WorkerPool& pool, size_t count,
                     const std::function<std::optional<ExportItem>(size_t)>& item_at);

 private:
  InodeId make_directories(const Path& path);
  void write_item(const ExportItem& item);

  Workspace& workspace_;
  const InodeId top_;
  std::mutex mutex_;  // guards the rest, and the making of directories
  ExportReport report_;
  std::vector<std::pair<InodeId, AttributeChange>> directories_;
};

}  // namespace canny
