#include "txn/scratch/segment.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

// This is the argument of the ioctl XFS_IOC_UNRESVSP64. It is declared here because its header is available
// only with xfsprogs.
struct XfsRange {
  int16_t type = 0;
  int16_t whence = SEEK_SET;
  int64_t start = 0;
  int64_t length = 0;
  std::array<int32_t, 6> unused{};
};
constexpr unsigned long xfs_unreserve = _IOW('X', 43, XfsRange);

}  // namespace

Segment::Segment(int directory, uint64_t number)
    : number_(number),
      fd_(::openat(directory, file_name().c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR)) {
  if (!fd_) throw IoError(errno, "create a file in", "scratch");
  struct statfs status {};
  if (::fstatfs(fd_.get(), &status) == 0) file_system_type_ = static_cast<uint64_t>(status.f_type);
}

bool Segment::is_linked() const {
  struct stat status {};
  return ::fstat(fd_.get(), &status) == 0 && status.st_nlink > 0;
}

bool Segment::write(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(fd_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0 && (errno == ENOSPC || errno == EDQUOT)) return false;
    if (count < 0) throw IoError(errno, "write to", "scratch");
    offset += static_cast<uint64_t>(count);
    bytes.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

void Segment::read(uint64_t offset, std::span<char> buffer) const {
  while (!buffer.empty()) {
    const ssize_t count = ::pread(fd_.get(), buffer.data(), buffer.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) throw ScratchDamage(count < 0 ? describe_errno(errno) : "something has cut a file short");
    offset += static_cast<uint64_t>(count);
    buffer = buffer.subspan(static_cast<size_t>(count));
  }
}

bool Segment::punch_hole(uint64_t offset, uint64_t length) const {
  // On older versions of XFS, each hole that fallocate punches syncs the file system's log. The ioctl does
  // not.
  XfsRange range{.start = static_cast<int64_t>(offset), .length = static_cast<int64_t>(length)};
  if (file_system_type_ == XFS_SUPER_MAGIC && ::ioctl(fd_.get(), xfs_unreserve, &range) == 0) return true;
  return ::fallocate(fd_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, range.start, range.length) == 0;
}

bool Segment::punching_frees_space() const {
  // btrfs would pass the test below, because it reports fewer blocks after a punch. But it keeps a whole
  // extent allocated while any byte of that extent is in use.
  if (file_system_type_ == BTRFS_SUPER_MAGIC) return false;
  const auto blocks = [&] {
    struct stat status {};
    return ::fstat(fd_.get(), &status) == 0 ? status.st_blocks : 0;
  };
  const std::string sample(tuning::hole_punch_probe_size, 'p');
  if (!write(0, sample)) return false;
  const auto before = blocks();
  return punch_hole(0, sample.size()) && blocks() < before;
}

}  // namespace canny
