// Reads the raw bytes of an archive from a file or a pipe.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"

namespace canny {

// Says why an archive is damaged, unsupported or refused. ExtractStager::add_changes() adds the names of the
// archive and the member to the message.
class BadArchive : public Error {
 public:
  explicit BadArchive(const std::string& cause, std::string hint = {})
      : Error(ErrorKind::bad_data, cause, std::move(hint)) {}
};

// Once the cancel flag is set, every read throws Cancelled, even a read that is waiting for a pipe.
class ArchiveInput : Immovable {
 public:
  // The path "-" means standard input. Each read adds its size to `bytes_read`.
  ArchiveInput(const std::string& path, const std::atomic<bool>& cancel, std::atomic<uint64_t>& bytes_read);

  // Returns the name of the archive for messages.
  static std::string name_of(const std::string& path) { return path == "-" ? "standard input" : path; }

  void check_cancel() const;

  // Returns enough of the first bytes to detect the format, or all bytes of a shorter input. It does not
  // consume them. Call it before next().
  std::string_view head();
  // Returns the next bytes, which stay valid until the following call. An empty result means the end.
  std::string_view next();

  [[nodiscard]] bool is_seekable() const { return is_seekable_; }
  // If the input is a pipe, this copies it to an unlinked file in `scratch`. Call it before next().
  void make_seekable(const Path& scratch);
  // The next two functions need a seekable input. read_at() fills the whole buffer unless the input ends.
  [[nodiscard]] uint64_t size() const { return size_; }
  size_t read_at(uint64_t offset, std::span<char> buffer);

 private:
  size_t read_some(uint64_t offset, std::span<char> buffer);

  std::string name_;
  const std::atomic<bool>& cancel_;
  std::atomic<uint64_t>& bytes_read_;
  Descriptor file_;
  bool is_seekable_ = false;
  uint64_t start_ = 0;  // Another program may already have read standard input up to this offset.
  uint64_t size_ = 0;
  uint64_t position_ = 0;
  std::string buffer_;
  // head() has read this many bytes into the buffer, and next() has not returned them yet.
  size_t unread_ = 0;
};

}  // namespace canny
