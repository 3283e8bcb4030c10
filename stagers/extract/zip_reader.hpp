// Reads zip archives. As in unzip, names and modes come from the central directory. libarchive supplies the
// other attributes and the data.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "stagers/extract/archive_reader.hpp"
#include "stagers/extract/zip_directory.hpp"

namespace canny {

class ZipReader final : public ArchiveReader {
 public:
  ZipReader(ArchiveInput& input, ZipDirectory directory, const Encoding* encoding);

  std::optional<ArchiveMember> next_member() override;
  std::optional<DataBlock> next_block() override;
  [[nodiscard]] std::optional<uint64_t> member_count() const override { return directory_.count(); }

 private:
  std::string name_of(const ZipDirectory::Record& record);
  std::string read_link_text(const ZipDirectory::Record& record);

  ArchiveInput& input_;
  ZipDirectory directory_;
  const Encoding* encoding_;
  std::optional<Encoding> fallback_;
  std::vector<ZipDirectory::Record> batch_;
  size_t next_ = 0;
  uint32_t checksum_ = 0;              // The checksum of the current member's data so far.
  std::optional<LibArchive> archive_;  // This reader sees only the members of the current batch.
};

}  // namespace canny
