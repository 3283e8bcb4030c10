#include "stagers/extract/stream_reader.hpp"

#include <algorithm>

#include "txn/base/log.hpp"

namespace canny {
namespace {

// No program pads an archive by this much. Without a limit, a compressed bomb of zeros would take hours to
// read.
constexpr uint64_t max_trailing_bytes = gib;
// This bounds the copy of a member's headers. Only a map of holes, which comes last, can be so long.
constexpr size_t max_recorded_headers = 64 * mib;

}  // namespace

StreamReader::StreamReader(ArchiveInput& input, const Encoding* encoding)
    : input_(input),
      encoding_(encoding),
      stream_(decompress(input)),
      archive_({[this] { return next_bytes(); }},
               {archive_read_support_format_tar, archive_read_support_format_cpio}) {}

std::optional<ArchiveMember> StreamReader::next_member() {
  archive_entry* entry = next_header();
  if (entry == nullptr) {
    check_end_of_archive();
    return std::nullopt;
  }
  ArchiveMember member = member_from(entry);
  if (is_tar()) tar_headers_.correct(member, headers_);
  for (std::string* name : {&member.name, &member.hard_link, &member.link_text}) decode(*name);
  return member;
}

// Reads the headers of the next member, and leaves their raw bytes in headers_.
archive_entry* StreamReader::next_header() {
  if (!headers_start_) {
    archive_.skip_data();
    headers_start_ = consumed();
    headers_.clear();
  }
  archive_entry* entry = archive_.next_header();
  record_headers(consumed());
  headers_.resize(std::min<uint64_t>(headers_.size(), consumed() - *headers_start_));
  headers_start_.reset();
  return entry;
}

// Extends headers_ with the bytes of the current chunk, up to the offset `end`.
void StreamReader::record_headers(uint64_t end) {
  if (!headers_start_ || headers_.size() >= max_recorded_headers) return;
  const uint64_t start = *headers_start_ + headers_.size();
  const uint64_t chunk_start = position_ - chunk_.size();
  if (start >= chunk_start && start < end) headers_ += chunk_.substr(start - chunk_start, end - start);
}

std::string_view StreamReader::next_bytes() {
  input_.check_cancel();
  record_headers(position_);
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
  const uint64_t end = consumed();
  const size_t end_marker_size = headers_.size() - TarHeaders::size_of_extensions(headers_);
  while (!next_bytes().empty()) {
    if (position_ - end > max_trailing_bytes)
      throw BadArchive("more than 1 GiB follows the end of the archive");
  }
  if (is_tar() && end_marker_size < tar_block) throw BadArchive("it is cut off: the end marker is missing");
  if (data_end_ <= end) return;
  if (is_tar() && end_marker_size < 2 * tar_block)
    throw BadArchive("a header has been overwritten with zeros");
  log::warning("ignoring the data that follows the end of the archive");
}

bool StreamReader::is_tar() const {
  return (archive_format(archive_.get()) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR;
}

uint64_t StreamReader::consumed() const {
  return static_cast<uint64_t>(archive_filter_bytes(archive_.get(), 0));
}

}  // namespace canny
