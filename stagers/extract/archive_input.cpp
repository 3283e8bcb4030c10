#include "stagers/extract/archive_input.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <utility>

#include "txn/api/tuning.hpp"

namespace canny {
namespace {

constexpr size_t head_size = 512;  // This covers a tar header, and the signatures of the other formats.

Descriptor open_archive(const std::string& path) {
  if (path == "-") return Descriptor(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0));
  // Without O_NONBLOCK, opening a FIFO would wait for a writer, and the cancel flag could not end the wait.
  return Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

}  // namespace

ArchiveInput::ArchiveInput(const std::string& path, const std::atomic<bool>& cancel,
                           std::atomic<uint64_t>& bytes_read)
    : name_(name_of(path)), cancel_(cancel), bytes_read_(bytes_read), file_(open_archive(path)) {
  struct stat status {};
  if (!file_ || ::fstat(file_.get(), &status) != 0) throw IoError(errno, "open", name_);
  is_seekable_ = S_ISREG(status.st_mode);
  if (is_seekable_) {
    start_ = static_cast<uint64_t>(std::clamp<off_t>(::lseek(file_.get(), 0, SEEK_CUR), 0, status.st_size));
    size_ = static_cast<uint64_t>(status.st_size) - start_;
  }
  buffer_.resize(tuning::archive_sequential_read_size);
}

void ArchiveInput::check_cancel() const {
  if (cancel_) throw Cancelled();
}

std::string_view ArchiveInput::head() {
  while (unread_ < head_size) {
    const size_t count = read_some(position_, std::span(buffer_).subspan(unread_, head_size - unread_));
    if (count == 0) break;
    unread_ += count;
    position_ += count;
  }
  return {buffer_.data(), unread_};
}

std::string_view ArchiveInput::next() {
  if (unread_ > 0) {
    const std::string_view bytes(buffer_.data(), unread_);
    unread_ = 0;
    return bytes;
  }
  const size_t count = read_some(position_, buffer_);
  position_ += count;
  return {buffer_.data(), count};
}

void ArchiveInput::make_seekable(const Path& scratch) {
  if (is_seekable_) return;
  std::string path = (scratch / "canny-archive-XXXXXX").string();
  Descriptor copy(::mkostemp(path.data(), O_CLOEXEC));
  if (!copy || ::unlink(path.c_str()) != 0) throw IoError(errno, "make a file in", scratch.string());
  for (auto bytes = next(); !bytes.empty(); bytes = next()) {
    if (write_all(copy.get(), bytes)) continue;
    throw IoError(errno, "keep the piped archive in", scratch.string(),
                  "zip and 7z cannot be read from a pipe: name the archive's file, or another --scratch");
  }
  file_ = std::move(copy);
  size_ = position_;
  position_ = 0;
  is_seekable_ = true;
}

size_t ArchiveInput::read_at(uint64_t offset, std::span<char> buffer) {
  size_t filled = 0;
  while (filled < buffer.size() && offset + filled < size_) {
    const size_t count = read_some(offset + filled, buffer.subspan(filled));
    if (count == 0) break;
    filled += count;
  }
  return filled;
}

size_t ArchiveInput::read_some(uint64_t offset, std::span<char> buffer) {
  for (;;) {
    check_cancel();
    pollfd readable{file_.get(), POLLIN, 0};
    if (!is_seekable_ && ::poll(&readable, 1, tuning::archive_cancel_check_milliseconds) <= 0) continue;
    const ssize_t count =
        is_seekable_ ? ::pread(file_.get(), buffer.data(), buffer.size(), static_cast<off_t>(start_ + offset))
                     : ::read(file_.get(), buffer.data(), buffer.size());
    if (count >= 0) {
      bytes_read_ += static_cast<uint64_t>(count);
      return static_cast<size_t>(count);
    }
    if (errno != EINTR && errno != EAGAIN) throw IoError(errno, "read", name_);
  }
}

}  // namespace canny
