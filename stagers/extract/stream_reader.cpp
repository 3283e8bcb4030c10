#include "stagers/extract/stream_reader.hpp"

#include "txn/base/log.hpp"

namespace canny {
namespace {

constexpr uint64_t tar_block = 512;
// No program pads an archive by this much, and a bomb of zeros would take hours to read.
constexpr uint64_t longest_tail = gib;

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
  for (std::string* name : {&member.name, &member.hard_link, &member.link_text}) decode(*name);
  return member;
}

std::string_view StreamReader::next_bytes() {
  input_.check_cancel();
  const std::string_view bytes = stream_();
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
