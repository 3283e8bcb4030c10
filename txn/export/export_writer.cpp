#include "txn/export/export_writer.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <string_view>

namespace canny {

ExportReport ExportWriter::write(WorkerPool& pool, size_t count,
                                 const std::function<std::optional<ExportItem>(size_t)>& item_at) {
  pool.for_each(count, [&](size_t i) {
    if (const std::optional<ExportItem> item = item_at(i)) write_item(*item);
  });
  const MutexLock lock(mutex_);
  for (const auto& [id, change] : directory_attributes_) workspace_.set_attributes(id, change);
  std::sort(report_.incomplete.begin(), report_.incomplete.end());
  return std::move(report_);
}

InodeId ExportWriter::make_directories(const Path& path) {
  const MutexLock lock(mutex_);
  InodeId directory = root_;
  for (const Path& name : path) {
    const std::optional<InodeInfo> found = workspace_.lookup(directory, name.native());
    if (found) {
      directory = found->id;
    } else {
      directory = workspace_.make(directory, name.native(), {S_IFDIR | ACCESSPERMS, S_IWGRP | S_IWOTH}).id;
    }
  }
  return directory;
}

void ExportWriter::write_item(const ExportItem& item) {
  constexpr std::string_view suffix = ".incomplete";
  const Attributes& attributes = item.attributes;
  const Path path(item.path);
  const InodeId directory = make_directories(attributes.is_directory() ? path : path.parent_path());
  std::string name = path.filename().native();
  if (!item.is_complete) name = name.substr(0, NAME_MAX - suffix.size()).append(suffix);
  const AttributeChange mode_and_time{.permissions = attributes.mode & ACCESSPERMS,
                                      .modified = attributes.modified};

  if (attributes.is_file()) {
    const OpenFile file =
        workspace_.create(directory, name, {S_IFREG | *mode_and_time.permissions}, Access::write);
    item.copy(file);
    workspace_.resize(file.id(), attributes.size);
    workspace_.set_attributes(file.id(), mode_and_time);
  } else if (!attributes.is_directory()) {
    workspace_.make(directory, name, {attributes.mode, 0, attributes.device, item.link_text});
  }

  const MutexLock lock(mutex_);
  if (attributes.is_directory() && workspace_.stat(directory).is_new)
    directory_attributes_.emplace_back(directory, mode_and_time);
  ++report_.entries;
  if (attributes.is_file()) report_.bytes += attributes.size;
  if (!item.is_complete) report_.incomplete.push_back(item.path);
}

}  // namespace canny
