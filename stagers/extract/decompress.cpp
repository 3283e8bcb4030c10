#include "stagers/extract/decompress.hpp"

#define ZLIB_CONST
#include <fmt/core.h>
#include <zlib.h>

#include <memory>
#include <new>
#include <vector>

#include "stagers/extract/libarchive.hpp"
#include "txn/api/tuning.hpp"

namespace canny {
namespace {

// Decompresses gzip data with zlib. libarchive's own gzip filter ignores the checksum, so it would accept
// damaged data.
class Gunzip : Immovable {
 public:
  explicit Gunzip(ArchiveInput& input) : input_(input) {
    constexpr int with_gzip_wrapper = 16;
    if (inflateInit2(&stream_, MAX_WBITS + with_gzip_wrapper) != Z_OK) throw std::bad_alloc();
  }
  ~Gunzip() { inflateEnd(&stream_); }

  std::string_view next() {
    stream_.next_out = output_.data();
    stream_.avail_out = static_cast<uInt>(output_.size());
    while (stream_.avail_out == output_.size() && has_input()) {
      const int result = inflate(&stream_, Z_NO_FLUSH);
      is_between_members_ = result == Z_STREAM_END;
      if (is_between_members_) {
        inflateReset(&stream_);
      } else if (result != Z_OK) {
        throw BadArchive(
            fmt::format("its gzip data is damaged: {}", stream_.msg ? stream_.msg : zError(result)));
      }
    }
    return {static_cast<const char*>(static_cast<const void*>(output_.data())),
            output_.size() - stream_.avail_out};
  }

 private:
  // Refills zlib's input if necessary. Returns false at the end of the gzip data.
  bool has_input() {
    for (;;) {
      // Zeros may follow a gzip member, to pad it to the block size of a tape.
      for (; is_between_members_ && stream_.avail_in > 0 && *stream_.next_in == 0; --stream_.avail_in) {
        ++stream_.next_in;
      }
      if (stream_.avail_in > 0) return true;
      const std::string_view bytes = input_.next();
      if (bytes.empty() && is_between_members_) return false;
      if (bytes.empty()) throw BadArchive("its gzip data is cut off");
      stream_.next_in = static_cast<const Bytef*>(static_cast<const void*>(bytes.data()));
      stream_.avail_in = static_cast<uInt>(bytes.size());
    }
  }

  ArchiveInput& input_;
  z_stream stream_{};
  std::vector<Bytef> output_ = std::vector<Bytef>(tuning::gunzip_output_size);
  bool is_between_members_ = false;
};

ByteStream through_libarchive(ArchiveInput& input) {
  const std::initializer_list<LibArchive::Support> filters{
      archive_read_support_filter_bzip2, archive_read_support_filter_compress,
      archive_read_support_filter_lz4,   archive_read_support_filter_lzip,
      archive_read_support_filter_lzma,  archive_read_support_filter_lzop,
      archive_read_support_filter_xz,    archive_read_support_filter_zstd,
      archive_read_support_format_raw};
  auto reader = std::make_shared<LibArchive>(LibArchive::Source{[&input] { return input.next(); }}, filters);
  reader->next_header();
  return [reader] { return reader->next_block().value_or(DataBlock{}).bytes; };
}

}  // namespace

ByteStream decompress(ArchiveInput& input) {
  if (!input.head().starts_with("\x1f\x8b\x08")) return through_libarchive(input);
  return [gunzip = std::make_shared<Gunzip>(input)] { return gunzip->next(); };
}

}  // namespace canny
