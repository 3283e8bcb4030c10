// Makes one object from a staged entry: with one PUT if it is small, and otherwise as a multipart upload.
#pragma once

#include "txn/exec/open_target.hpp"
#include "txn/s3/publish/buffer_limit.hpp"
#include "txn/s3/publish/part_plan.hpp"
#include "txn/s3/publish/upload_log.hpp"
#include "txn/s3/staging/staging_area.hpp"

namespace canny::s3 {

// Any thread may call these functions.
class ObjectWriter : Immovable {
 public:
  ObjectWriter(Bucket& bucket, StagingArea& area, OpenTarget& target, UploadLog& uploads,
               const ObjectSizes& sizes)
      : bucket_(bucket), area_(area), target_(target), uploads_(uploads), sizes_(sizes) {}

  // Returns false if the condition has failed. The object may have been made even then, and also after an
  // exception, as Bucket describes. Only an exception can leave an unfinished upload, which the log knows.
  bool write(const std::string& key, NodeId node, const Metadata& metadata, const Condition& condition);

  // Returns the SHA-256 of a staged file.
  [[nodiscard]] std::string checksum_of(NodeId node);

 private:
  // Sends one part of an upload, and returns its ETag.
  using PartSender = std::function<std::string(const Upload& upload, size_t index)>;

  bool upload(const std::string& key, const Metadata& metadata, const Condition& condition, size_t parts,
              const PartSender& send);
  std::string send_part(const Upload& upload, size_t number, NodeId node, const Part& part);
  void with_bytes(NodeId node, Extent extent, const std::function<void(std::string_view)>& use);
  std::vector<std::string> join_in_groups(NodeId node, std::span<const Part> parts);

  Bucket& bucket_;
  StagingArea& area_;
  OpenTarget& target_;
  UploadLog& uploads_;
  const ObjectSizes& sizes_;
  BufferLimit buffers_;
};

}  // namespace canny::s3
