#include "txn/ship/record_sink.hpp"

#include <algorithm>

#include "txn/api/tuning.hpp"
#include "txn/format/output_log.hpp"

namespace canny {

// The logs of all parts of a job step are in one directory, and each part has its own first slot.
RecordSink::RecordSink(ChangeTree& tree, Manifest& manifest)
    : tree_(tree), manifest_(manifest), log_name_("outputs-" + std::to_string(tree.options().first_slot)) {}

void RecordSink::add(const std::string& record) {
  ++records_;
  if (uses_log_) {
    pending_ += record;
  } else {
    manifest_.append(record);
  }
}

void RecordSink::add_directories(const std::string& records) {
  manifest_.append(records);
  if (uses_log_) pending_ += records;
}

bool RecordSink::is_mostly_outdated() const {
  return records_ > 2 * std::max(initial_records_, tree_.totals().entries) + tuning::max_outdated_records;
}

void RecordSink::flush(TreeLock& lock, const std::function<void()>& add_current) {
  if (is_mostly_outdated() || (uses_log_ && log_length_ == 0)) {
    uses_log_ = true;
    log_length_ = records_ = 0;
    pending_ = manifest_signature();
    encode(ManifestHeader{.id = manifest_.id()}, pending_);
    add_current();
    initial_records_ = records_;
  }
  if (pending_.empty()) return;
  const std::string bytes = std::exchange(pending_, {});
  // If the write fails, the length stays 0, and the next call starts a new log.
  const uint64_t offset = std::exchange(log_length_, 0);
  {
    const TreeUnlock unlocked(lock);
    manifest_.in_directory([&](const Directory& directory) {
      if (offset == 0) {
        replace_output_log(directory, log_name_, bytes);
      } else {
        append_to_output_log(directory, log_name_, offset, bytes);
      }
    });
  }
  if (!uses_log_) return;  // Another thread has called restart_in_manifest() meanwhile.
  log_length_ = offset + bytes.size();
  if (std::exchange(is_log_announced_, true)) return;
  std::string record;
  encode_output_log(log_name_, record);
  manifest_.append(record);
}

void RecordSink::restart_in_manifest(const std::function<void()>& add_current) {
  uses_log_ = is_log_announced_ = false;
  log_length_ = records_ = initial_records_ = 0;
  pending_.clear();
  // A full target or a crash may tear off any of these records. So the earlier ones are cancelled last.
  std::string begin;
  encode_output_restart(begin);
  manifest_.append(begin);
  add_current();
  std::string end;
  encode_output_log("", end);
  manifest_.append(end);
}

}  // namespace canny
