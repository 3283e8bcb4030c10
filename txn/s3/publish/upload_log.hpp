// Records the multipart uploads of a commit, so that none stays unfinished after a failure or a crash. An
// unfinished upload appears in no listing of objects, but takes space and costs money.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "txn/base/mutex.hpp"
#include "txn/base/object_url.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/s3/client/bucket.hpp"

namespace canny::s3 {

// Any thread may call these functions, but only one at a time for the same key.
class UploadLog : Immovable {
 public:
  // Reads the log of earlier attempts, which is a file in the manifest's directory. The caller must own the
  // manifest.
  UploadLog(Bucket& bucket, const ObjectUrl& url, const Directory& target, std::string_view transaction);
  [[nodiscard]] static bool exists(const Directory& target, std::string_view transaction);

  // Creates an upload. Its key is logged durably before that, and its id afterwards.
  Upload begin(const std::string& key, const Metadata& metadata);
  // Call this when an upload is complete or aborted.
  void note_ended(const Upload& upload);

  // Aborts all uploads of the transaction that may be unfinished.
  void abort_all(OpenTarget& target);
  // Does the same without workers or retries.
  void abort_all();

 private:
  void note(const Upload& upload) REQUIRES(mutex_);
  void append(const Upload& upload) EXCLUDES(mutex_);
  [[nodiscard]] std::vector<std::string> unfinished_keys() EXCLUDES(mutex_);
  void abort_unfinished(const std::string& key) EXCLUDES(mutex_);

  Bucket& bucket_;
  const File file_;
  Mutex mutex_;
  uint64_t length_ GUARDED_BY(mutex_) = 0;
  // These are the ids for each key. An empty id stands for an upload whose id is not known.
  std::map<std::string, std::set<std::string>> unfinished_ GUARDED_BY(mutex_);
};

}  // namespace canny::s3
