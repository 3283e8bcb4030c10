// A libarchive reader that takes its bytes from C++ and reports failure by exception.
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <clocale>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "txn/base/basics.hpp"

namespace canny {

// Part of a member's contents. What lies between two blocks is a hole.
struct DataBlock {
  uint64_t offset = 0;
  std::string_view bytes;
};

// The character set that libarchive converts names to, whatever the process's locale.
enum class NameForm {
  stored,  // ASCII, so that conversion fails and tar and cpio fall back on the stored bytes
  utf8,
};

class LibArchive : Immovable {
 public:
  struct Source {
    std::function<std::string_view()> next;                   // empty at the end
    std::function<int64_t(int64_t offset, int whence)> seek;  // optional
  };
  // One of the archive_read_support_* functions.
  using Support = int (*)(archive*);

  // Throws BadArchive if the bytes are in none of the formats.
  LibArchive(Source source, std::initializer_list<Support> formats, NameForm names = NameForm::stored);

  [[nodiscard]] archive* get() const { return handle_.get(); }
  // Null at the end. Valid until the next call, as is a block.
  archive_entry* next_header();
  std::optional<DataBlock> next_block();

 private:
  static la_ssize_t on_read(archive* handle, void* self, const void** buffer);
  static la_int64_t on_seek(archive* handle, void* self, la_int64_t offset, int whence);
  template <class Call>
  int64_t guarded(const Call& call) noexcept;
  void check(int result) const;
  [[nodiscard]] std::string_view complaint() const;

  Source source_;
  std::exception_ptr failure_;  // of the source; it cannot pass through C
  std::unique_ptr<std::remove_pointer_t<locale_t>, void (*)(locale_t)> locale_;
  std::unique_ptr<archive, int (*)(archive*)> handle_;
};

}  // namespace canny
