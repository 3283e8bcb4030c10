#include "txn/s3/publish/upload_log.hpp"

#include <fcntl.h>

#include "txn/base/hidden_names.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/frame.hpp"

namespace canny::s3 {

auto stored_fields(MaybeConst<Upload> auto& v) { return std::tie(v.key, v.id); }

namespace {

constexpr const char* upload_log_name = "uploads";
constexpr uint8_t upload_record = 'U';

}  // namespace

UploadLog::UploadLog(Bucket& bucket, const ObjectUrl& url, const Directory& target,
                     std::string_view transaction)
    : bucket_(bucket),
      file_(target.open_directory(manifest_directory_name(transaction))
                .open_file(upload_log_name, O_RDWR | O_CREAT, S_IRUSR | S_IWUSR)) {
  const std::string bytes = file_.read_all();
  while (const std::optional<Frame> frame = read_frame(std::string_view(bytes).substr(length_))) {
    length_ += frame->size();
    if (frame->type != upload_record) {
      skip_unknown(*frame);
      continue;
    }
    const auto upload = Decoder(frame->payload, format_version).take<Upload>();
    const MutexLock lock(mutex_);
    if (upload.key.starts_with(url.key_of(""))) note(upload);
  }
}

bool UploadLog::exists(const Directory& target, std::string_view transaction) {
  const std::optional<Directory> directory = target.find_directory(manifest_directory_name(transaction));
  return directory && directory->at(upload_log_name).exists();
}

// An id belongs to the latest record without one.
void UploadLog::note(const Upload& upload) {
  std::set<std::string>& ids = unfinished_[upload.key];
  ids.erase("");
  ids.insert(upload.id);
}

void UploadLog::append(const Upload& upload) {
  std::string record;
  append_frame(record, upload_record, upload);
  {
    const MutexLock lock(mutex_);
    note(upload);
    file_.write(length_, record);
    length_ += record.size();
  }
  file_.sync();
}

Upload UploadLog::begin(const std::string& key, const Metadata& metadata) {
  abort_unfinished(key);
  append({key});
  Upload upload = bucket_.create_upload(key, metadata);
  append(upload);
  return upload;
}

// begin() has aborted all earlier uploads of the key.
void UploadLog::note_ended(const Upload& upload) {
  const MutexLock lock(mutex_);
  unfinished_.erase(upload.key);
}

std::vector<std::string> UploadLog::unfinished_keys() {
  const MutexLock lock(mutex_);
  std::vector<std::string> keys;
  keys.reserve(unfinished_.size());
  for (const auto& [key, ids] : unfinished_) keys.push_back(key);
  return keys;
}

void UploadLog::abort_all() {
  for (const std::string& key : unfinished_keys()) abort_unfinished(key);
}

void UploadLog::abort_all(OpenTarget& target) {
  const std::vector<std::string> keys = unfinished_keys();
  target.pool().for_each(
      keys.size(), [&](size_t i) { retry_transient(target.options(), [&] { abort_unfinished(keys[i]); }); });
}

// No part is sent before the upload's id is logged. So an upload that has parts and is not logged is another
// program's, and stays.
void UploadLog::abort_unfinished(const std::string& key) {
  MutexLock lock(mutex_);
  if (!unfinished_.contains(key)) return;
  const std::set<std::string> ids = unfinished_.at(key);
  lock.unlock();
  for (const std::string& id : ids) {
    if (!id.empty()) bucket_.abort_upload({key, id});
  }
  for (const Upload& upload : ids.contains("") ? bucket_.list_uploads(key) : std::vector<Upload>()) {
    if (!bucket_.has_parts(upload)) bucket_.abort_upload(upload);
  }
  lock.lock();
  unfinished_.erase(key);
}

}  // namespace canny::s3
