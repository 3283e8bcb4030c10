// The bytes of an archive, as they lie in a file or come down a pipe.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"

namespace canny {

// What is wrong with an archive. Whoever knows the archive's and the member's names adds them.
class BadArchive : public Error {
 public:
  explicit BadArchive(const std::string& cause, std::string hint = {})
      : Error(Failure::bad_data, cause, std::move(hint)) {}
};

// Every read throws Cancelled once the flag is set, also while it waits for a pipe.
class Input : Immovable {
 public:
  // "-" is standard input. `bytes_read` grows by what is read.
  Input(const std::string& path, const std::atomic<bool>& cancel, std::atomic<uint64_t>& bytes_read);

  static std::string name_of(const std::string& path) { return path == "-" ? "standard input" : path; }

  void check_cancel() const;

  // Enough of the start to tell its format by, if there is that much. Call it before next().
  std::string_view head();
  // Empty at the end. Valid until the next call.
  std::string_view next();

  [[nodiscard]] bool is_seekable() const { return is_seekable_; }
  // Copies a pipe to a nameless file in the directory. Call it before next().
  void make_seekable(const Path& scratch);
  // Only for seekable input. A read is short only at the end.
  [[nodiscard]] uint64_t size() const { return size_; }
  size_t read_at(uint64_t offset, std::span<char> buffer);

 private:
  size_t read_some(uint64_t offset, std::span<char> buffer);

  std::string name_;
  const std::atomic<bool>& cancel_;
  std::atomic<uint64_t>& bytes_read_;
  Descriptor file_;
  bool is_seekable_ = false;
  uint64_t start_ = 0;  // standard input may have been read in part
  uint64_t size_ = 0;
  uint64_t position_ = 0;
  std::string buffer_;
  size_t unread_ = 0;  // bytes of the buffer that head() read and next() has yet to give
};

}  // namespace canny
