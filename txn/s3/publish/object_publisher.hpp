// Publishes the items of a commit one by one, and settles each conflict when it meets it.
#pragma once

#include <map>
#include <vector>

#include "txn/format/manifest.hpp"
#include "txn/s3/publish/commit_items.hpp"
#include "txn/s3/publish/object_writer.hpp"

namespace canny::s3 {

// This is the reason of a conflict with an object that has an output's key.
inline const std::string exists_in_bucket = "exists in the bucket already";

class ObjectPublisher : Immovable {
 public:
  // Each object gets `common_metadata` besides its own.
  ObjectPublisher(Bucket& bucket, StagingArea& area, const ObjectUrl& url, Manifest& manifest,
                  ObjectWriter& writer, const TargetOptions& options, OnConflict on_conflict,
                  Metadata common_metadata)
      : bucket_(bucket),
        area_(area),
        url_(url),
        manifest_(manifest),
        writer_(writer),
        options_(options),
        on_conflict_(on_conflict),
        common_metadata_(std::move(common_metadata)) {}

  // On return, the item is published, or is one of those that the next two functions return. An object that
  // has this transaction's id counts as published, so it is safe to repeat this. Any thread may call it.
  void publish(const CommitItem& item);

  // These say what is not published, because its key exists or because it is refused.
  [[nodiscard]] std::vector<Problem> taken();
  [[nodiscard]] std::vector<Problem> refused();
  // Returns the path of each conflict copy. The key is the path that had the conflict.
  [[nodiscard]] std::map<std::string, std::string> conflict_paths();

 private:
  // Returns false if the key has another object, which `condition` forbids to replace.
  bool write(const CommitItem& item, const std::string& key, const Condition& condition, bool may_exist);
  void write_conflict_copy(const CommitItem& item);
  void refuse(const CommitItem& item, std::string reason);

  Bucket& bucket_;
  StagingArea& area_;
  const ObjectUrl& url_;
  Manifest& manifest_;
  ObjectWriter& writer_;
  const TargetOptions& options_;
  const OnConflict on_conflict_;
  const Metadata common_metadata_;

  Mutex mutex_;
  std::vector<Problem> taken_ GUARDED_BY(mutex_);
  std::vector<Problem> refused_ GUARDED_BY(mutex_);
  std::map<std::string, std::string> conflict_paths_ GUARDED_BY(mutex_);
};

}  // namespace canny::s3
