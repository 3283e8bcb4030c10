#pragma once

#include "stagers/extract/decompress.hpp"
#include "stagers/extract/reader.hpp"

namespace canny {

// tar and cpio, compressed or not, in one pass.
class StreamReader final : public Reader {
 public:
  StreamReader(Input& input, const Encoding* encoding);

  std::optional<Member> next_member() override;
  std::optional<DataBlock> next_block() override { return archive_.next_block(); }

 private:
  std::string_view next_bytes();
  void decode(std::string& name) const;
  void check_ending();
  [[nodiscard]] std::optional<uint32_t> permissions_in_header() const;

  Input& input_;
  const Encoding* encoding_;
  ByteStream stream_;
  std::string_view chunk_;    // the bytes that libarchive was given last
  std::string before_chunk_;  // up to one block of those before them
  uint64_t position_ = 0;     // in the decompressed bytes
  uint64_t data_end_ = 0;     // just past the last of them so far that is not zero
  LibArchive archive_;
};

}  // namespace canny
