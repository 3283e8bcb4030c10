// Makes one object from a staged entry: with one PUT if it is small, and otherwise as a multipart upload.
#pragma once

#include "txn/exec/open_target.hpp"
#include "txn/s3/publish/buffer_limit.hpp"
#include "txn/s3/publish/early_uploads.hpp"
#include "txn/s3/publish/part_plan.hpp"
#include "txn/s3/publish/upload_log.hpp"
#include "txn/s3/staging/staging_area.hpp"

namespace canny::s3 {

// Any thread may call these functions.
class ObjectWriter : Immovable {
 public:
  // `early` may be null.
  ObjectWriter(Bucket& bucket, StagingArea& area, OpenTarget& target, UploadLog& uploads, EarlyUploads* early,
               const ObjectSizes& sizes)
      : bucket_(bucket), area_(area), target_(target), uploads_(uploads), early_(early), sizes_(sizes) {}

  // Returns false if the condition has failed. The object may have been made even then, and also after an
  // exception, as Bucket describes. Only an exception can leave an unfinished upload, which the log knows.
  bool write(const std::string& key, NodeId node, const Metadata& metadata, const Condition& condition);

  // Returns the SHA-256 of a staged file.
  [[nodiscard]] std::string checksum_of(NodeId node);

 private:
  // Sends one part of an upload, and returns its ETag.
  using PartSender = std::function<std::string(const Upload& upload, size_t index)>;

  // Sends the parts that have no ETag yet, and completes the upload.
  bool finish(const Upload& upload, std::vector<std::string> etags, const Condition& condition,
              const PartSender& send);
  bool upload(const std::string& key, const Metadata& metadata, const Condition& condition, size_t parts,
              const PartSender& send) {
    return finish(uploads_.begin(key, metadata), std::vector<std::string>(parts), condition, send);
  }
  std::string send_part(const Upload& upload, size_t number, NodeId node, const Part& part);
  void with_bytes(NodeId node, Extent extent, const std::function<void(std::string_view)>& use);
  std::vector<std::string> join_in_groups(NodeId node, std::span<const Part> parts);

  Bucket& bucket_;
  StagingArea& area_;
  OpenTarget& target_;
  UploadLog& uploads_;
  EarlyUploads* const early_;
  const ObjectSizes& sizes_;
  BufferLimit buffers_;
};

}  // namespace canny::s3
