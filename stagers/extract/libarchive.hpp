// A C++ wrapper for a libarchive reader. It takes its bytes from C++ callbacks, and reports failures as
// exceptions.
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <clocale>
#include <cstdint>
#include <exception>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string_view>

#include "txn/base/basics.hpp"

namespace canny {

// A piece of a member's contents. A gap between two blocks is a hole.
struct DataBlock {
  uint64_t offset = 0;
  std::string_view bytes;
};

// Selects the character set to which libarchive converts names, whatever the locale of the process is.
enum class NameCharset {
  stored,  // The character set is ASCII. Other names fail to convert, so tar and cpio give the stored bytes.
  utf8,
};

// Says what to do if the compressed data of a zip member ends before the size that its header gives.
enum class SpareBytes {
  refuse,
  ignore,  // libarchive then may not check the member's size and checksum, so the caller must check them.
};

class LibArchive : Immovable {
 public:
  struct Source {
    std::function<std::string_view()> next;                   // It returns no bytes at the end.
    std::function<int64_t(int64_t offset, int whence)> seek;  // It is empty if the source cannot seek.
  };
  // This type points to one of the archive_read_support_* functions.
  using Support = int (*)(archive*);

  // Throws BadArchive if the bytes are in none of the formats.
  LibArchive(Source source, std::initializer_list<Support> formats, NameCharset names = NameCharset::stored);

  [[nodiscard]] archive* get() const { return handle_.get(); }
  // Returns the next member's header, or null at the end of the archive. It stays valid until the next call.
  archive_entry* next_header();
  // Returns the next block of the member, or nullopt at its end. The bytes stay valid until the next call.
  std::optional<DataBlock> next_block(SpareBytes spare_bytes = SpareBytes::refuse);
  // Consumes the rest of the member, so that the next byte belongs to a header.
  void skip_data();

 private:
  static la_ssize_t on_read(archive* handle, void* self, const void** buffer);
  static la_int64_t on_seek(archive* handle, void* self, la_int64_t offset, int whence);
  template <class Call>
  int64_t catch_exceptions(const Call& call) noexcept;
  void check(int result) const;
  [[nodiscard]] std::string_view error_text() const;

  Source source_;
  // An exception cannot pass through C code. So an exception from the source waits here until check()
  // rethrows it.
  std::exception_ptr failure_;
  std::unique_ptr<std::remove_pointer_t<locale_t>, void (*)(locale_t)> locale_;
  std::unique_ptr<archive, int (*)(archive*)> handle_;
};

}  // namespace canny
