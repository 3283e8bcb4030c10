#include "stagers/extract/zip_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "stagers/extract/input_range.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

constexpr uint32_t dos_read_only = 0x01;
constexpr uint32_t dos_directory = 0x10;

uint32_t mode_of(const ZipDirectory::Record& record, const ArchiveMember& member) {
  const uint32_t stored = record.unix_mode();
  if (S_ISLNK(stored) && S_ISLNK(member.mode)) return stored;
  const bool is_directory = member.name.ends_with('/') || S_ISDIR(stored) ||
                            (stored == 0 && (record.attributes & dos_directory) != 0);
  if (stored != 0) return (is_directory ? S_IFDIR : S_IFREG) | (stored & ALLPERMS);
  if (is_directory) return S_IFDIR | ACCESSPERMS;
  return S_IFREG | ((record.attributes & dos_read_only) != 0 ? 0444U : 0666U);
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
  ArchiveMember member = member_from(entry);
  if (!names_agree(member.name, record.name)) throw refuse("has another name in its own header");

  member.name = name_of(record);
  member.mode = mode_of(record, member);
  member.convention = record.unix_mode() != 0 ? ModeAndOwnerRules::zip : ModeAndOwnerRules::modeless;
  if (S_ISLNK(member.mode) && !member.is_encrypted) {
    if (zip_checksum(member.link_text) != record.checksum) throw refuse("is a symlink with a bad checksum");
    if (encoding_ != nullptr && !record.is_utf8) member.link_text = decoded(member.link_text, *encoding_);
  }
  return member;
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
