// Reads tar and cpio archives, compressed or not. It makes a single pass, so it can read from a pipe.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "stagers/extract/archive_reader.hpp"
#include "stagers/extract/decompress.hpp"
#include "stagers/extract/tar_headers.hpp"

namespace canny {

class StreamReader final : public ArchiveReader {
 public:
  StreamReader(ArchiveInput& input, const Encoding* encoding);

  std::optional<ArchiveMember> next_member() override;
  std::optional<DataBlock> next_block() override { return archive_.next_block(); }

 private:
  archive_entry* next_header();
  std::string_view next_bytes();
  void record_headers(uint64_t end);
  void decode(std::string& name) const;
  void check_end_of_archive();
  [[nodiscard]] bool is_tar() const;
  // Returns the number of decompressed bytes that libarchive has consumed.
  [[nodiscard]] uint64_t consumed() const;

  ArchiveInput& input_;
  const Encoding* encoding_;
  ByteStream stream_;
  std::string_view chunk_;  // The bytes that libarchive received last.
  uint64_t position_ = 0;   // The number of decompressed bytes so far.
  uint64_t data_end_ = 0;   // The offset just after the last of those bytes that is not zero.
  // While libarchive reads the headers of a member, this is the offset of their first byte.
  std::optional<uint64_t> headers_start_ = 0;
  std::string headers_;  // The bytes of the latest headers.
  TarHeaders tar_headers_;
  LibArchive archive_;  // Its constructor already calls next_bytes(), so it must come last.
};

}  // namespace canny
