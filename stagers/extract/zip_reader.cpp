#include "stagers/extract/zip_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <ctime>
#include <utility>

#include "stagers/extract/input_range.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

constexpr uint32_t dos_read_only = 0x01;
constexpr uint32_t dos_directory = 0x10;

// As in unzip, a member with data is a regular file unless it is a symlink or its name ends with a slash.
uint32_t mode_of(const ZipDirectory::Record& record, std::string_view name) {
  const uint32_t stored = record.unix_mode();
  if (record.is_symlink() && !name.ends_with('/')) return stored;
  const bool is_marked_as_directory =
      stored != 0 ? S_ISDIR(stored) : (record.attributes & dos_directory) != 0;
  const bool is_directory = name.ends_with('/') || (is_marked_as_directory && record.is_empty);
  if (stored != 0) return (is_directory ? S_IFDIR : S_IFREG) | (stored & ALLPERMS);
  if (is_directory) return S_IFDIR | ACCESSPERMS;
  return S_IFREG | ((record.attributes & dos_read_only) != 0 ? 0444U : 0666U);
}

// Converts a DOS date and time, which are in the local time zone.
Timestamp from_dos_time(uint32_t dos_time) {
  const auto bits = [&](unsigned shift, unsigned count) {
    return static_cast<int>(dos_time >> shift & ((1U << count) - 1));
  };
  tm local{.tm_sec = 2 * bits(0, 5),
           .tm_min = bits(5, 6),
           .tm_hour = bits(11, 5),
           .tm_mday = bits(16, 5),
           .tm_mon = std::max(bits(21, 4) - 1, 0),
           .tm_year = 80 + bits(25, 7),
           .tm_isdst = -1};
  return {std::mktime(&local)};
}

// An extended timestamp has 32 bits. If the top bit is set, the time is either after January 2038 or before
// 1970, and libarchive always assumes the former. Unless the DOS date agrees, unzip uses the DOS time
// instead.
Timestamp time_of(const ZipDirectory::Record& record, Timestamp reported) {
  constexpr uint32_t dos_2038_01_18 = (2038U - 1980U) << 25U | 1U << 21U | 18U << 16U;
  if (reported.seconds <= INT32_MAX || record.dos_time >= dos_2038_01_18) return reported;
  return from_dos_time(record.dos_time);
}

// Returns true if the name in a local header, as libarchive reports it, can belong to the record in the
// central directory.
bool names_agree(std::string_view local, std::string_view central) {
  if (local.empty() || !is_ascii(central) || central.find('\\') != std::string_view::npos) return true;
  return local == central || (local.ends_with('/') && local.substr(0, local.size() - 1) == central);
}

}  // namespace

ZipReader::ZipReader(ArchiveInput& input, ZipDirectory directory, const Encoding* encoding)
    : input_(input), directory_(std::move(directory)), encoding_(encoding) {}

std::optional<ArchiveMember> ZipReader::next_member() {
  if (next_ == batch_.size()) {
    auto [records, trailer] = directory_.take_batch(input_);
    if (records.empty()) return std::nullopt;
    batch_ = std::move(records);
    next_ = 0;
    archive_.emplace(input_range_source(input_, directory_.start(), directory_.end(), std::move(trailer)),
                     std::initializer_list<LibArchive::Support>{archive_read_support_format_zip_seekable});
  }
  const ZipDirectory::Record& record = batch_[next_++];
  const auto refuse = [&](std::string_view cause) {
    return BadArchive(fmt::format("member {} {}", escape(record.name), cause));
  };
  archive_entry* entry = archive_->next_header();
  if (entry == nullptr) throw refuse("is missing");
  checksum_ = 0;
  ArchiveMember member = member_from(entry);
  if (!names_agree(member.name, record.name)) throw refuse("has another name in its own header");

  member.name = name_of(record);
  member.mode = mode_of(record, member.name);
  if (member.modified) member.modified = time_of(record, *member.modified);
  member.convention = record.unix_mode() != 0 ? ModeAndOwnerRules::zip : ModeAndOwnerRules::modeless;
  if (S_ISLNK(member.mode) && !member.is_encrypted) {
    // libarchive has already read the text if an extra field of the local header repeats the member's type.
    if (member.link_text.empty()) member.link_text = read_link_text(record);
    if (member.link_text.size() < PATH_MAX && zip_checksum(member.link_text) != record.checksum) {
      throw refuse("is a symlink with a bad checksum");
    }
    if (encoding_ != nullptr && !record.is_utf8) member.link_text = decoded(member.link_text, *encoding_);
  }
  return member;
}

std::optional<DataBlock> ZipReader::next_block() {
  const ZipDirectory::Record& record = batch_[next_ - 1];
  // Stored data does not mark its own end, so it cannot have spare bytes. libarchive checks it, unless it is
  // empty.
  if (!record.is_compressed && !record.is_empty) return archive_.value().next_block();
  const auto block = archive_.value().next_block(SpareBytes::ignore);
  if (block) checksum_ = zip_checksum(block->bytes, checksum_);
  if (!block && checksum_ != record.checksum) throw BadArchive("its data has a bad checksum");
  return block;
}

// Stops once the text is too long for a symlink. The Unpacker refuses such a member, unless it is excluded.
std::string ZipReader::read_link_text(const ZipDirectory::Record& record) {
  std::string text;
  try {
    while (text.size() < PATH_MAX) {
      const auto block = next_block();
      if (!block) break;
      text += block->bytes;
    }
    if (text.find('\0') != std::string::npos) throw BadArchive("its text holds a zero byte");
  } catch (const BadArchive& error) {
    throw BadArchive(fmt::format("member {} is a symlink with a bad checksum or unreadable text: {}",
                                 escape(record.name), error.what()),
                     error.hint());
  }
  return text;
}

std::string ZipReader::name_of(const ZipDirectory::Record& record) {
  std::string name = record.name;
  if (!record.is_utf8 && encoding_ != nullptr) {
    name = decoded(name, *encoding_);
  } else if (!record.is_utf8 && record.is_from_dos() && !is_utf8(name)) {
    if (!fallback_) {
      log::notice("reading names such as {} as CP437; if they come out wrong, give --encoding", escape(name));
      fallback_.emplace("CP437");
    }
    name = decoded(name, *fallback_);
  }
  // This must come after decoding. In CP932 and some other encodings, the byte of a backslash can be half of
  // a character.
  if (record.is_from_dos()) std::replace(name.begin(), name.end(), '\\', '/');
  return name;
}

}  // namespace canny
