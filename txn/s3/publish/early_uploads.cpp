#include "txn/s3/publish/early_uploads.hpp"

#include <algorithm>

#include "txn/base/log.hpp"
#include "txn/s3/publish/object_form.hpp"

namespace canny::s3 {

void EarlyUploads::add(const std::string& slot, const std::string& path) {
  std::string key = object_key(url_, path, S_IFREG);
  const MutexLock lock(mutex_);
  // A server may alter a key with a backslash, and would then not list its upload.
  if (is_stopped_ || key.find('\\') != std::string::npos || !slots_.insert(slot).second ||
      !keys_.insert(key).second)
    return;
  pool_.submit([this, slot, key = std::move(key)] {
    try {
      if (!is_stopped_) run(slot, key);
    } catch (const std::exception& error) {
      log::debug("{}", error.what());
    }
    const MutexLock ending(mutex_);
    if (--tasks_ == 0) task_ended_.notify_all();
  });
  ++tasks_;
}

void EarlyUploads::stop() {
  MutexLock lock(mutex_);
  is_stopped_ = true;
  task_ended_.wait(lock, [&]() REQUIRES(mutex_) { return tasks_ == 0; });
  log_.reset();
}

UploadLog& EarlyUploads::upload_log() {
  const MutexLock lock(mutex_);
  if (!log_) log_.emplace(bucket_, url_, target_, transaction_);
  return *log_;
}

void EarlyUploads::run(const std::string& slot, const std::string& key) {
  const std::optional<NodeId> node = area_.lookup(top_node, slot);
  if (!node) return;
  const Attributes attributes = area_.stat(*node);
  const std::vector<DataExtent> extents = area_.extents(*node);
  // The job may be changing the file again.
  if (extents.empty() || extents.back().end() > attributes.size ||
      reason_to_refuse(key, S_IFREG, attributes.size))
    return;
  EarlyUpload early{.metadata = object_metadata(attributes, transaction_),
                    .parts = plan_parts(extents, attributes.size, area_.data().known_sizes(extents))};
  if (early.parts.size() > max_parts || std::ranges::none_of(early.parts, &Part::source)) return;

  early.upload = upload_log().begin(key, early.metadata);
  copy_parts(early);
  const MutexLock lock(mutex_);
  uploads_.emplace(key, std::move(early));
}

void EarlyUploads::copy_parts(EarlyUpload& early) {
  early.etags.resize(early.parts.size());
  pool_.for_each(early.parts.size(), [&](size_t i) {
    const Part& part = early.parts[i];
    if (part.source != 0 && !is_stopped_)
      early.etags[i] =
          bucket_.copy_part(early.upload, i + 1, area_.data().key_of(part.source), part.source_range);
  });
}

std::optional<EarlyUpload> EarlyUploads::take(const std::string& key, const Metadata& metadata,
                                              const std::vector<Part>& parts) {
  const MutexLock lock(mutex_);
  const auto found = uploads_.extract(key);
  if (!found || found.mapped().metadata != metadata || found.mapped().parts != parts) return std::nullopt;
  return std::move(found.mapped());
}

}  // namespace canny::s3
