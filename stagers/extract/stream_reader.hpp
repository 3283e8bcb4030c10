// Reads tar and cpio archives, compressed or not. It makes a single pass, so it can read from a pipe.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "stagers/extract/archive_reader.hpp"
#include "stagers/extract/decompress.hpp"

namespace canny {

class StreamReader final : public ArchiveReader {
 public:
  StreamReader(ArchiveInput& input, const Encoding* encoding);

  std::optional<ArchiveMember> next_member() override;
  std::optional<DataBlock> next_block() override { return archive_.next_block(); }

 private:
  std::string_view next_bytes();
  void decode(std::string& name) const;
  void check_end_of_archive();
  [[nodiscard]] std::optional<uint32_t> permissions_in_header() const;

  ArchiveInput& input_;
  const Encoding* encoding_;
  ByteStream stream_;
  std::string_view chunk_;    // The bytes that libarchive received last.
  std::string before_chunk_;  // Up to one tar block of the bytes before chunk_.
  uint64_t position_ = 0;     // The number of decompressed bytes so far.
  uint64_t data_end_ = 0;     // The offset just after the last of those bytes that is not zero.
  LibArchive archive_;
};

}  // namespace canny
