#include "stagers/extract/stream_reader.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <charconv>

#include "txn/base/log.hpp"

namespace canny {
namespace {

constexpr uint64_t tar_block = 512;
// No program pads an archive by this much. Without a limit, a compressed bomb of zeros would take hours to
// read.
constexpr uint64_t max_trailing_bytes = gib;

// Returns the last 512 bytes of `bytes` followed by `more`, or all of them if there are fewer.
std::string last_block_of(std::string bytes, std::string_view more) {
  bytes += more.substr(more.size() - std::min<size_t>(more.size(), tar_block));
  return bytes.substr(bytes.size() - std::min<size_t>(bytes.size(), tar_block));
}

// Returns the mask of the member's ACL, if it has one. The group bits of a mode hold this mask.
std::optional<uint32_t> acl_mask_of(archive_entry* entry) {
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

StreamReader::StreamReader(ArchiveInput& input, const Encoding* encoding)
    : input_(input),
      encoding_(encoding),
      stream_(decompress(input)),
      archive_({[this] { return next_bytes(); }},
               {archive_read_support_format_tar, archive_read_support_format_cpio}) {}

std::optional<ArchiveMember> StreamReader::next_member() {
  archive_entry* entry = archive_.next_header();
  if (entry == nullptr) {
    check_end_of_archive();
    return std::nullopt;
  }
  ArchiveMember member = member_from(entry);
  // libarchive overwrites the mode with the entries of the ACL. canny does not extract ACLs, so it needs the
  // stored mode.
  if (const std::optional<uint32_t> stored = permissions_in_header()) {
    member.mode = (member.mode & ~uint32_t{ACCESSPERMS}) | *stored;
  } else if (const std::optional<uint32_t> mask = acl_mask_of(entry)) {
    member.mode = (member.mode & ~uint32_t{S_IRWXG}) | *mask << 3U;
  }
  for (std::string* name : {&member.name, &member.hard_link, &member.link_text}) decode(*name);
  return member;
}

// Parses the permissions from the raw header of a pax member. Returns nullopt unless the last block that
// libarchive consumed is that header, which is the case for all members except sparse files.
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
  before_chunk_ = last_block_of(before_chunk_, chunk_);
  // Reading invalidates the previous chunk, even if the read throws.
  chunk_ = {};
  chunk_ = stream_();
  const std::string_view bytes = chunk_;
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

// Checks that the archive is complete, because libarchive does not. It accepts the end of the input, or a
// single block of zeros, as the end of a tar. It also stops reading before the last checksum of the
// compression.
void StreamReader::check_end_of_archive() {
  const auto end = static_cast<uint64_t>(archive_filter_bytes(archive_.get(), 0));
  const uint64_t end_marker_size = end - static_cast<uint64_t>(archive_read_header_position(archive_.get()));
  const bool is_tar = (archive_format(archive_.get()) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR;
  while (!next_bytes().empty()) {
    if (position_ - end > max_trailing_bytes)
      throw BadArchive("more than 1 GiB follows the end of the archive");
  }
  if (is_tar && end_marker_size < tar_block) throw BadArchive("it is cut off: the end marker is missing");
  if (data_end_ <= end) return;
  if (is_tar && end_marker_size < 2 * tar_block) throw BadArchive("a header has been overwritten with zeros");
  log::warning("ignoring the data that follows the end of the archive");
}

}  // namespace canny
