#include "stagers/extract/decompress.hpp"

#define ZLIB_CONST
#include <fmt/core.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <memory>
#include <new>
#include <string>
#include <utility>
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

// Decompresses zstd data with libzstd. libarchive's own zstd filter refuses windows of more than 128 MiB.
class Unzstd : Immovable {
 public:
  explicit Unzstd(ArchiveInput& input) : input_(input) {
    if (!context_) throw std::bad_alloc();
    checked(ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, max_window_log));
  }

  std::string_view next() {
    ZSTD_outBuffer output{output_.data(), output_.size(), 0};
    while (output.pos == 0 && has_input()) {
      is_between_frames_ = checked(ZSTD_decompressStream(context_.get(), &output, &unread_)) == 0;
    }
    return {output_.data(), output.pos};
  }

 private:
  // This allows 2 GiB, which is the largest window that `zstd --long` can use.
  static constexpr int max_window_log = 31;

  static size_t checked(size_t result) {
    switch (ZSTD_getErrorCode(result)) {
      case ZSTD_error_no_error: return result;
      case ZSTD_error_frameParameter_windowTooLarge:
        throw BadArchive("its zstd window is larger than the limit of 2 GiB");
      case ZSTD_error_memory_allocation:
        throw Error(ErrorKind::io, "there is not enough memory for the archive's zstd window",
                    "an archive from zstd --long needs up to 2 GiB: raise the memory limit");
      default: throw BadArchive(fmt::format("its zstd data is damaged: {}", ZSTD_getErrorName(result)));
    }
  }

  // Refills the input if necessary. Returns false at the end of the zstd data. libzstd leaves the last byte
  // of a frame unread until it has returned all of the frame's output.
  bool has_input() {
    if (unread_.pos < unread_.size) return true;
    const std::string_view bytes = input_.next();
    if (bytes.empty() && !is_between_frames_) throw BadArchive("its zstd data is cut off");
    unread_ = {bytes.data(), bytes.size(), 0};
    return !bytes.empty();
  }

  ArchiveInput& input_;
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  ZSTD_inBuffer unread_{};
  std::string output_ = std::string(ZSTD_DStreamOutSize(), '\0');
  bool is_between_frames_ = false;
};

// The first frame may be a skippable frame, as in the output of pzstd. Such a frame has one of 16 signatures.
bool starts_as_zstd(std::string_view head) {
  if (head.starts_with("\x28\xb5\x2f\xfd")) return true;
  return head.size() >= 4 && (head.front() & 0xf0) == 0x50 && head.substr(1, 3) == "\x2a\x4d\x18";
}

ByteStream through_libarchive(ByteStream input) {
  const std::initializer_list<LibArchive::Support> filters{
      archive_read_support_filter_bzip2, archive_read_support_filter_compress,
      archive_read_support_filter_lz4,   archive_read_support_filter_lzip,
      archive_read_support_filter_lzma,  archive_read_support_filter_lzop,
      archive_read_support_filter_xz,    archive_read_support_filter_zstd,
      archive_read_support_format_raw};
  auto reader = std::make_shared<LibArchive>(LibArchive::Source{std::move(input)}, filters);
  reader->next_header();
  return [reader] { return reader->next_block().value_or(DataBlock{}).bytes; };
}

}  // namespace

ByteStream decompress(ArchiveInput& input) {
  const std::string_view head = input.head();
  if (head.starts_with("\x1f\x8b\x08")) {
    return [gunzip = std::make_shared<Gunzip>(input)] { return gunzip->next(); };
  }
  if (starts_as_zstd(head)) {
    // The data may have been compressed twice.
    return through_libarchive([unzstd = std::make_shared<Unzstd>(input)] { return unzstd->next(); });
  }
  return through_libarchive([&input] { return input.next(); });
}

}  // namespace canny
