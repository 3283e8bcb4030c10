// Records the multipart uploads of a commit, so that none stays unfinished after a failure or a crash. An
// unfinished upload appears in no listing of objects, but takes space and costs money.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "txn/base/mutex.hpp"
#include "txn/s3/client/bucket.hpp"
#include "txn/storage/handle.hpp"

namespace canny::s3 {

// Any thread may call these functions, but only one at a time for the same key.
class UploadLog : Immovable {
 public:
  // Reads the log of earlier attempts, which is a file in the manifest's directory.
  UploadLog(Bucket& bucket, const Directory& manifest_directory);

  // Creates an upload. Its key is logged durably before that, and its id afterwards.
  Upload begin(const std::string& key, const Metadata& metadata);
  // Call this when an upload is complete or aborted.
  void note_ended(const Upload& upload);

  // Returns the keys that may have an unfinished upload of this transaction.
  [[nodiscard]] std::vector<std::string> keys_in_doubt();
  // Aborts those uploads of one key. It sends no request if there can be none.
  void abort_unfinished(const std::string& key);

 private:
  void append(const Upload& upload) EXCLUDES(mutex_);

  Bucket& bucket_;
  const File file_;
  Mutex mutex_;
  uint64_t length_ GUARDED_BY(mutex_) = 0;
  // These are the ids for each key. An empty id stands for an upload whose id is not known.
  std::map<std::string, std::set<std::string>> unfinished_ GUARDED_BY(mutex_);
};

}  // namespace canny::s3
