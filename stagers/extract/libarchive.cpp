#include "stagers/extract/libarchive.hpp"

#include <new>
#include <string>
#include <utility>

#include "stagers/extract/archive_input.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

locale_t make_locale(NameCharset names) {
  locale_t locale = names == NameCharset::utf8 ? ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr) : nullptr;
  return locale != nullptr ? locale : ::newlocale(LC_CTYPE_MASK, "C", nullptr);
}

// Sets the locale of this thread until the end of the scope.
class ScopedLocale : Immovable {
 public:
  explicit ScopedLocale(locale_t locale) : before_(::uselocale(locale)) {}
  ~ScopedLocale() { ::uselocale(before_); }

 private:
  locale_t before_;
};

bool contains_text(std::string_view text, std::string_view words) {
  return text.find(words) != std::string_view::npos;
}

}  // namespace

LibArchive::LibArchive(Source source, std::initializer_list<Support> formats, NameCharset names)
    : source_(std::move(source)),
      locale_(make_locale(names), ::freelocale),
      handle_(archive_read_new(), archive_read_free) {
  if (!locale_ || !handle_) throw std::bad_alloc();
  const ScopedLocale scoped_locale(locale_.get());
  for (const Support support : formats) support(get());
  archive_read_set_callback_data(get(), this);
  archive_read_set_read_callback(get(), on_read);
  if (source_.seek) archive_read_set_seek_callback(get(), on_seek);
  check(archive_read_open1(get()));
}

archive_entry* LibArchive::next_header() {
  const ScopedLocale scoped_locale(locale_.get());
  archive_entry* entry = nullptr;
  const int result = archive_read_next_header(get(), &entry);
  const bool name_is_unconverted = result == ARCHIVE_WARN && contains_text(error_text(), "to current locale");
  check(result == ARCHIVE_EOF || name_is_unconverted ? ARCHIVE_OK : result);
  if (result == ARCHIVE_EOF) return nullptr;
  // The entry converts its names on first use, and that must happen under this locale.
  archive_entry_pathname(entry);
  archive_entry_symlink(entry);
  return entry;
}

std::optional<DataBlock> LibArchive::next_block(SpareBytes spare_bytes) {
  const void* data = nullptr;
  size_t size = 0;
  la_int64_t offset = 0;
  const int result = archive_read_data_block(get(), &data, &size, &offset);
  const bool ignores_spare_bytes = spare_bytes == SpareBytes::ignore &&
                                   (result == ARCHIVE_WARN || result == ARCHIVE_FAILED) &&
                                   contains_text(error_text(), "ZIP compressed data is wrong size");
  // libarchive reports a wrong checksum only as a warning, so check() treats warnings as errors.
  check(result == ARCHIVE_EOF || ignores_spare_bytes ? ARCHIVE_OK : result);
  if (result == ARCHIVE_EOF) return std::nullopt;
  if (offset < 0) throw BadArchive("its data has a negative offset");
  return DataBlock{static_cast<uint64_t>(offset), {static_cast<const char*>(data), size}};
}

void LibArchive::skip_data() { check(archive_read_data_skip(get())); }

template <class Call>
int64_t LibArchive::catch_exceptions(const Call& call) noexcept {
  try {
    return call();
  } catch (...) {
    if (!failure_) failure_ = std::current_exception();
    return ARCHIVE_FATAL;
  }
}

la_ssize_t LibArchive::on_read(archive* /*handle*/, void* self, const void** buffer) {
  auto& reader = *static_cast<LibArchive*>(self);
  return reader.catch_exceptions([&] {
    const std::string_view bytes = reader.source_.next();
    *buffer = bytes.data();
    return static_cast<int64_t>(bytes.size());
  });
}

la_int64_t LibArchive::on_seek(archive* /*handle*/, void* self, la_int64_t offset, int whence) {
  auto& reader = *static_cast<LibArchive*>(self);
  return reader.catch_exceptions([&] { return reader.source_.seek(offset, whence); });
}

void LibArchive::check(int result) const {
  if (failure_) std::rethrow_exception(failure_);
  if (result == ARCHIVE_OK) return;
  const std::string_view cause = error_text();
  if (contains_text(cause, "Unrecognized archive format")) {
    throw BadArchive("it is not a zip, tar, 7z or cpio archive, or its start is damaged");
  }
  if (contains_text(cause, "deflation-64-bit")) {
    throw BadArchive("its compression method, Deflate64, is not supported",
                     "unzip reads it, also as a transaction: canny run -- unzip ARCHIVE");
  }
  throw BadArchive(cause.empty() ? "it is damaged or cut off" : escape(cause));
}

std::string_view LibArchive::error_text() const {
  const char* text = archive_error_string(get());
  const std::string_view whole = text != nullptr ? text : "";
  return whole.substr(0, whole.find_last_not_of('\n') + 1);
}

}  // namespace canny
