#include "stagers/extract/stream_reader.hpp"

#include <sys/stat.h>

#include <charconv>

#include "txn/base/log.hpp"

namespace canny {
namespace {

constexpr uint64_t tar_block = 512;
// No program pads an archive by this much, and a bomb of zeros would take hours to read.
constexpr uint64_t longest_tail = gib;

std::string last_block_of(std::string bytes, std::string_view more) {
  bytes += more.substr(more.size() - std::min<size_t>(more.size(), tar_block));
  return bytes.substr(bytes.size() - std::min<size_t>(bytes.size(), tar_block));
}

// In a mode, the mask of an ACL stands for the group.
std::optional<uint32_t> mask_of(archive_entry* entry) {
  archive_entry_acl_reset(entry, ARCHIVE_ENTRY_ACL_TYPE_ACCESS);
  int type = 0;
  int permissions = 0;
  int tag = 0;
  int id = 0;
  const char* name = nullptr;
  while (archive_entry_acl_next(entry, ARCHIVE_ENTRY_ACL_TYPE_ACCESS, &type, &permissions, &tag, &id,
                                &name) == ARCHIVE_OK) {
    if (tag == ARCHIVE_ENTRY_ACL_MASK) return permissions & S_IRWXO;
  }
  return std::nullopt;
}

}  // namespace

StreamReader::StreamReader(Input& input, const Encoding* encoding)
    : input_(input),
      encoding_(encoding),
      stream_(decompress(input)),
      archive_({[this] { return next_bytes(); }},
               {archive_read_support_format_tar, archive_read_support_format_cpio}) {}

std::optional<Member> StreamReader::next_member() {
  archive_entry* entry = archive_.next_header();
  if (entry == nullptr) {
    check_ending();
    return std::nullopt;
  }
  Member member = member_from(entry);
  // libarchive overwrites the mode with the entries of an ACL, which canny does not extract.
  if (const std::optional<uint32_t> stored = permissions_in_header()) {
    member.mode = (member.mode & ~uint32_t{ACCESSPERMS}) | *stored;
  } else if (const std::optional<uint32_t> mask = mask_of(entry)) {
    member.mode = (member.mode & ~uint32_t{S_IRWXG}) | *mask << 3U;
  }
  for (std::string* name : {&member.name, &member.hard_link, &member.link_text}) decode(*name);
  return member;
}

// Nothing unless the block that libarchive read last is the member's header, as it is for all but sparse
// files.
std::optional<uint32_t> StreamReader::permissions_in_header() const {
  constexpr size_t mode_at = 100;
  constexpr size_t magic_at = 257;
  if (archive_format(archive_.get()) != ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE) return std::nullopt;
  const uint64_t unread = position_ - static_cast<uint64_t>(archive_filter_bytes(archive_.get(), 0));
  if (unread > chunk_.size()) return std::nullopt;
  const std::string read = last_block_of(before_chunk_, chunk_.substr(0, chunk_.size() - unread));
  if (read.size() < tar_block || read.compare(magic_at, 5, "ustar") != 0) return std::nullopt;
  const std::string_view field = std::string_view(read).substr(mode_at, 8);
  const size_t start = std::min(field.find_first_not_of(' '), field.size());
  uint32_t mode = 0;
  if (std::from_chars(field.begin() + start, field.end(), mode, 8).ec != std::errc()) return std::nullopt;
  return mode & ACCESSPERMS;
}

std::string_view StreamReader::next_bytes() {
  input_.check_cancel();
  before_chunk_ = last_block_of(before_chunk_, std::exchange(chunk_, {}));
  const std::string_view bytes = chunk_ = stream_();
  const size_t last = bytes.find_last_not_of('\0');
  if (last != std::string_view::npos) data_end_ = position_ + last + 1;
  position_ += bytes.size();
  return bytes;
}

void StreamReader::decode(std::string& name) const {
  if (encoding_ == nullptr) return;
  if (archive_format(archive_.get()) == ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE && is_utf8(name)) return;
  name = decoded(name, *encoding_);
}

// libarchive takes the end of the input, or a single block of zeros, for the end of a tar, and stops reading
// before the compression's last checksum.
void StreamReader::check_ending() {
  const auto end = static_cast<uint64_t>(archive_filter_bytes(archive_.get(), 0));
  const uint64_t marker = end - static_cast<uint64_t>(archive_read_header_position(archive_.get()));
  const bool is_tar = (archive_format(archive_.get()) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR;
  while (!next_bytes().empty()) {
    if (position_ - end > longest_tail) throw BadArchive("more than 1 GiB follows the end of the archive");
  }
  if (is_tar && marker < tar_block) throw BadArchive("it is cut off: the end marker is missing");
  if (data_end_ <= end) return;
  if (is_tar && marker < 2 * tar_block) throw BadArchive("a header has been overwritten with zeros");
  log::warning("ignoring the data that follows the end of the archive");
}

}  // namespace canny
