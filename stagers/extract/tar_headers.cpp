#include "stagers/extract/tar_headers.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>

namespace canny {
namespace {

struct HeaderField {
  size_t offset;
  size_t size;

  [[nodiscard]] std::string_view in(std::string_view header) const { return header.substr(offset, size); }
};

constexpr HeaderField mode_field{100, 8};
constexpr HeaderField size_field{124, 12};
constexpr HeaderField magic_field{257, 5};
constexpr HeaderField user_field{265, 32};
constexpr HeaderField group_field{297, 32};
constexpr size_t type_offset = 156;

// Parses an octal number, or the low 64 bits of a number in GNU's base-256 form.
uint64_t header_number(std::string_view field) {
  uint64_t number = 0;
  if ((static_cast<unsigned char>(field.front()) & 0x80U) != 0) {
    for (const char digit : field.substr(1)) number = number << 8U | static_cast<unsigned char>(digit);
    return number;
  }
  // Some old programs let the previous field overflow into this one by one zero byte.
  if (field.front() == '\0') field.remove_prefix(1);
  field.remove_prefix(std::min(field.find_first_not_of(" \t"), field.size()));
  std::from_chars(field.data(), field.data() + field.size(), number, 8);
  return number;
}

std::string header_text(std::string_view field) { return std::string(field.substr(0, field.find('\0'))); }

// A header that describes other members, and is no member itself.
struct ExtensionHeader {
  char type;
  std::string_view body;
};

// Removes an extension header from the start of the blocks. Returns nullopt if they start with anything else.
std::optional<ExtensionHeader> take_extension(std::string_view& blocks) {
  // These are the types of pax headers, GNU's long names and volume labels, and the headers of Solaris.
  constexpr std::string_view extension_types = "gxKLVAX";
  if (blocks.size() < tar_block) return std::nullopt;
  const char type = blocks[type_offset];
  if (extension_types.find(type) == std::string_view::npos) return std::nullopt;
  const std::string_view body = blocks.substr(tar_block, header_number(size_field.in(blocks)));
  const size_t body_blocks = (body.size() + tar_block - 1) / tar_block;
  blocks.remove_prefix(std::min(blocks.size(), (1 + body_blocks) * tar_block));
  return ExtensionHeader{type, body};
}

void apply_header(ArchiveMember& member, std::string_view header) {
  member.mode = (member.mode & S_IFMT) | (header_number(mode_field.in(header)) & ALLPERMS);
  if (magic_field.in(header) != "ustar") return;
  // GNU tar looks up only these names, and never those in a pax header.
  member.user = header_text(user_field.in(header));
  member.group = header_text(group_field.in(header));
}

// In GNU tar, a number from a pax header counts more than the name of the owner.
void apply_time_and_owner(ArchiveMember& member, const PaxRecords& records) {
  if (const auto modified = records.time("mtime")) member.modified = modified;
  if (const auto uid = records.id("uid")) {
    member.uid = *uid;
    member.user.clear();
  }
  if (const auto gid = records.id("gid")) {
    member.gid = *gid;
    member.group.clear();
  }
}

// libarchive has already applied the names from the member's own pax header.
void apply_global_names(ArchiveMember& member, const PaxRecords& global, const PaxRecords& own) {
  if (!own.text("path") && !own.text("GNU.sparse.name"))
    member.name = global.text("path").value_or(member.name);
  if (own.text("linkpath")) return;
  for (std::string* link : {&member.hard_link, &member.link_text}) {
    if (!link->empty()) *link = global.text("linkpath").value_or(*link);
  }
}

}  // namespace

void TarHeaders::correct(ArchiveMember& member, std::string_view blocks) {
  PaxRecords own;
  while (const auto extension = take_extension(blocks)) {
    if (extension->type == 'g') global_ = PaxRecords(extension->body, PaxScope::global);
    if (extension->type == 'x' || extension->type == 'X') own = PaxRecords(extension->body, PaxScope::member);
  }
  if (blocks.size() < tar_block) throw BadArchive("the headers of a member are damaged or too large");
  apply_header(member, blocks);
  apply_time_and_owner(member, global_);
  apply_time_and_owner(member, own);
  apply_global_names(member, global_, own);
}

size_t TarHeaders::size_of_extensions(std::string_view blocks) {
  const size_t size = blocks.size();
  while (take_extension(blocks)) {
  }
  return size - blocks.size();
}

}  // namespace canny
