// Begins the multipart uploads of complete files before the commit, and has the server copy their parts while
// other output still ships. Nobody can see such an upload, and the commit has only to complete it.
//
// This only saves time. If the file changes or moves, or a request fails, the commit makes a new upload.
#pragma once

#include <map>
#include <set>

#include "txn/api/tuning.hpp"
#include "txn/s3/publish/part_plan.hpp"
#include "txn/s3/publish/upload_log.hpp"
#include "txn/s3/staging/staging_area.hpp"

namespace canny::s3 {

struct EarlyUpload {
  Upload upload;
  Metadata metadata;
  std::vector<Part> parts;
  std::vector<std::string> etags;  // The ETag of a part that has not been copied is empty.
};

// Any thread may call these functions.
class EarlyUploads : Immovable {
 public:
  EarlyUploads(Bucket& bucket, StagingArea& area, const ObjectUrl& url, std::string transaction,
               Directory target)
      : bucket_(bucket),
        area_(area),
        url_(url),
        transaction_(std::move(transaction)),
        target_(std::move(target)) {}
  ~EarlyUploads() { stop(); }

  // Each slot and each path gets only one upload, so a job that keeps rewriting a file causes no more copies.
  void add(const std::string& slot, const std::string& path);
  // Waits for the requests in flight, and sends no more.
  void stop();
  // Returns the upload of this key if it has exactly this metadata and these parts. It is returned only once.
  std::optional<EarlyUpload> take(const std::string& key, const Metadata& metadata,
                                  const std::vector<Part>& parts);

 private:
  void run(const std::string& slot, const std::string& key);
  void copy_parts(EarlyUpload& early);
  UploadLog& upload_log() EXCLUDES(mutex_);

  Bucket& bucket_;
  StagingArea& area_;
  const ObjectUrl& url_;
  const std::string transaction_;
  const Directory target_;

  Mutex mutex_;
  ConditionVariable task_ended_;
  std::atomic<bool> is_stopped_ = false;
  size_t tasks_ GUARDED_BY(mutex_) = 0;
  std::optional<UploadLog> log_ GUARDED_BY(mutex_);
  std::set<std::string> slots_ GUARDED_BY(mutex_);
  std::set<std::string> keys_ GUARDED_BY(mutex_);
  std::map<std::string, EarlyUpload> uploads_ GUARDED_BY(mutex_);
  WorkerPool pool_{tuning::early_copy_workers};
};

}  // namespace canny::s3
