#include "txn/export/export_writer.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <climits>
#include <string_view>

#include "txn/base/error.hpp"

namespace canny {

std::string incomplete_name(const std::string& name) {
  constexpr std::string_view suffix = ".incomplete";
  return name.substr(0, NAME_MAX - suffix.size()).append(suffix);
}

uint64_t export_fingerprint(const std::string& path, const Attributes& attributes,
                            const std::string& link_text) {
  const std::string details = attributes.is_file()
                                  ? fmt::format("{} {} {}", attributes.size, attributes.modified.seconds,
                                                attributes.modified.nanoseconds)
                                  : link_text;
  const std::string text = fmt::format("{} {}", attributes.type(), path) + '\0' + details;
  return ::XXH64(text.data(), text.size(), 0);
}

void ExportWriter::write(WorkerPool& pool, const Path& directory, size_t count,
                         const std::function<std::optional<ExportItem>(size_t)>& item_at) {
  pool.for_each(count, [&](size_t i) {
    std::optional<ExportItem> item = item_at(i);
    if (!item) return;
    item->path = (directory / item->path).native();
    write_item(*item);
  });
}

ExportReport ExportWriter::finish() {
  const MutexLock lock(mutex_);
  for (const auto& [id, change] : directory_attributes_) workspace_.set_attributes(id, change);
  std::sort(report_.incomplete.begin(), report_.incomplete.end());
  return std::move(report_);
}

// Frees the last name of `path`, which is in `directory`.
void ExportWriter::remove_earlier_copy(InodeId directory, const Path& path) {
  const std::string name = path.filename().native();
  const std::optional<InodeInfo> found = workspace_.lookup(directory, name);
  if (!found) return;
  if (!replaceable_.contains(path.native())) {
    throw IoError(EEXIST, "create", path.native(),
                  "an export replaces only its own earlier copy of the same job, unchanged; move that entry "
                  "away, or name another directory");
  }
  if (found->attributes.is_directory()) {
    workspace_.remove_directory(directory, name);
  } else {
    workspace_.unlink(directory, name);
  }
}

InodeId ExportWriter::make_directories(const Path& path) {
  const MutexLock lock(mutex_);
  InodeId directory = root_inode;
  Path reached;
  for (const Path& name : path) {
    reached /= name;
    const std::optional<InodeInfo> found = workspace_.lookup(directory, name.native());
    if (found && found->attributes.is_directory()) {
      directory = found->id;
    } else {
      remove_earlier_copy(directory, reached);
      directory = workspace_.make(directory, name.native(), {S_IFDIR | ACCESSPERMS, S_IWGRP | S_IWOTH}).id;
    }
  }
  return directory;
}

void ExportWriter::write_item(const ExportItem& item) {
  const Attributes& attributes = item.attributes;
  const Path path(item.path);
  const InodeId directory = make_directories(attributes.is_directory() ? path : path.parent_path());
  const std::string name =
      item.is_complete ? path.filename().native() : incomplete_name(path.filename().native());
  if (!attributes.is_directory()) remove_earlier_copy(directory, path.parent_path() / name);
  const AttributeChange mode_and_time{.permissions = attributes.mode & ACCESSPERMS,
                                      .modified = attributes.modified};

  if (attributes.is_file()) {
    const OpenFile file =
        workspace_.create(directory, name, {S_IFREG | *mode_and_time.permissions}, Access::write);
    item.read([&](uint64_t offset, std::string_view bytes) { file.write(offset, bytes); });
    workspace_.resize(file.id(), attributes.size);
    workspace_.set_attributes(file.id(), mode_and_time);
  } else if (!attributes.is_directory()) {
    workspace_.make(directory, name, {attributes.mode, 0, attributes.device, item.link_text});
  }

  const MutexLock lock(mutex_);
  if (attributes.is_directory() && (workspace_.stat(directory).is_new || replaceable_.contains(item.path)))
    directory_attributes_.emplace_back(directory, mode_and_time);
  ++report_.entries;
  if (attributes.is_file()) report_.bytes += attributes.size;
  if (!item.is_complete) report_.incomplete.push_back(item.path);
  if (attributes.is_directory()) return;
  // Some file systems, such as Lustre, keep only the seconds of a time.
  Attributes coarse = attributes;
  coarse.modified.nanoseconds = 0;
  for (const Attributes& stored : {attributes, coarse})
    report_.fingerprints.push_back(
        export_fingerprint((path.parent_path() / name).native(), stored, item.link_text));
}

}  // namespace canny
