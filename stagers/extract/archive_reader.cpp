#include "stagers/extract/archive_reader.hpp"

#include <fmt/core.h>

#include "stagers/extract/input_range.hpp"
#include "stagers/extract/stream_reader.hpp"
#include "stagers/extract/zip_reader.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

constexpr size_t tar_magic_offset = 257;

class SevenZipReader final : public ArchiveReader {
 public:
  explicit SevenZipReader(ArchiveInput& input)
      : archive_(input_range_source(input, 0, input.size()), {archive_read_support_format_7zip},
                 NameCharset::utf8) {}

  std::optional<ArchiveMember> next_member() override {
    archive_entry* entry = archive_.next_header();
    if (entry == nullptr) return std::nullopt;
    ArchiveMember member = member_from(entry);
    member.convention = ModeAndOwnerRules::modeless;
    return member;
  }
  std::optional<DataBlock> next_block() override { return archive_.next_block(); }

 private:
  LibArchive archive_;
};

std::string text_of(const char* text) { return text != nullptr ? text : ""; }

bool starts_as_zip(std::string_view head) {
  return head.starts_with("PK\3\4") || head.starts_with("PK\5\6") || head.starts_with("PK\7\x08") ||
         head.starts_with("PK00PK\3\4");
}

std::unique_ptr<ArchiveReader> open_zip(ArchiveInput& input, const Encoding* encoding) {
  auto directory = ZipDirectory::read(input);
  if (!directory) return nullptr;
  return std::make_unique<ZipReader>(input, std::move(*directory), encoding);
}

}  // namespace

std::unique_ptr<ArchiveReader> ArchiveReader::open(ArchiveInput& input, const Encoding* encoding,
                                                   const Path& scratch) {
  const std::string_view head = input.head();
  if (head.empty()) throw BadArchive("it is empty");
  if (head.starts_with("7z\xbc\xaf\x27\x1c")) {
    input.make_seekable(scratch);
    return std::make_unique<SevenZipReader>(input);
  }
  if (starts_as_zip(head)) {
    // A zip stores modes and symlink types only in the central directory, which is at its end.
    input.make_seekable(scratch);
    if (auto zip = open_zip(input, encoding)) return zip;
    throw BadArchive("it is a zip without its directory, so it is cut off");
  }
  // Padding before a zip would look like an empty tar archive. The offsets in such a zip count the padding,
  // unlike those in a zip that is a member of a tar whose first header has been overwritten with zeros.
  if (input.is_seekable() && head.find_first_not_of('\0') == std::string_view::npos) {
    auto directory = ZipDirectory::read(input);
    if (directory && directory->start() == 0) {
      return std::make_unique<ZipReader>(input, std::move(*directory), encoding);
    }
  }
  const bool is_tar = head.size() > tar_magic_offset && head.substr(tar_magic_offset).starts_with("ustar");
  try {
    return std::make_unique<StreamReader>(input, encoding);
  } catch (const BadArchive&) {
    // A zip can follow other data, as in a self-extracting program. But a zip that is a member of a damaged
    // tar must not be mistaken for the archive.
    if (auto zip = input.is_seekable() && !is_tar ? open_zip(input, encoding) : nullptr) return zip;
    throw;
  }
}

ArchiveMember member_from(archive_entry* entry) {
  ArchiveMember member{.name = text_of(archive_entry_pathname(entry)),
                       .hard_link = text_of(archive_entry_hardlink(entry)),
                       .link_text = text_of(archive_entry_symlink(entry)),
                       .mode = archive_entry_mode(entry),
                       .device = archive_entry_rdev(entry),
                       .is_sparse = archive_entry_sparse_count(entry) > 0,
                       .is_encrypted = archive_entry_is_encrypted(entry) != 0,
                       .uid = static_cast<uint32_t>(archive_entry_uid(entry)),
                       .gid = static_cast<uint32_t>(archive_entry_gid(entry)),
                       .user = text_of(archive_entry_uname(entry)),
                       .group = text_of(archive_entry_gname(entry))};
  if (archive_entry_size_is_set(entry) != 0) member.size = archive_entry_size(entry);
  if (archive_entry_mtime_is_set(entry) != 0) {
    member.modified = Timestamp::from({archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)});
  }
  return member;
}

std::string decoded(const std::string& name, const Encoding& encoding) {
  if (auto text = encoding.decode(name)) return *text;
  throw BadArchive(fmt::format("the name {} is not in {}", escape(name), escape(encoding.name())),
                   "give the right --encoding, or none");
}

}  // namespace canny
