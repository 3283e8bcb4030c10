#pragma once

#include "stagers/extract/reader.hpp"
#include "stagers/extract/zip_directory.hpp"

namespace canny {

// Names and modes come from the central directory, as for unzip. libarchive does the rest.
class ZipReader final : public Reader {
 public:
  ZipReader(Input& input, ZipDirectory directory, const Encoding* encoding);

  std::optional<Member> next_member() override;
  std::optional<DataBlock> next_block() override { return archive_.value().next_block(); }
  [[nodiscard]] std::optional<uint64_t> member_count() const override { return directory_.count(); }

 private:
  std::string name_of(const ZipDirectory::Record& record);

  Input& input_;
  ZipDirectory directory_;
  const Encoding* encoding_;
  std::optional<Encoding> fallback_;
  std::vector<ZipDirectory::Record> batch_;
  size_t next_ = 0;
  std::optional<LibArchive> archive_;  // knows only of the batch
};

}  // namespace canny
