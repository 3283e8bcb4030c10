#include "stagers/extract/unpacker.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <utility>

#include "stagers/common/paths.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

constexpr const char* exclude_hint = "--exclude leaves a member out";

void check_name(std::string_view name) {
  if (name.size() > NAME_MAX) throw BadArchive("it has a name of more than 255 bytes", exclude_hint);
  if (!is_path_component(name)) throw BadArchive("its name holds a zero byte");
  if (is_hidden_name(name)) throw BadArchive("it has a name that canny keeps for itself", exclude_hint);
}

void check_kind(const ArchiveMember& member) {
  if (member.is_encrypted) throw BadArchive("it is encrypted, which is not supported");
  if (!member.hard_link.empty()) return;
  const uint32_t mode = member.mode;
  if (S_ISLNK(mode) && (member.link_text.empty() || member.link_text.size() >= PATH_MAX)) {
    throw BadArchive("it is a symlink whose text is empty or too long", exclude_hint);
  }
  const bool is_device = S_ISCHR(mode) || S_ISBLK(mode);
  if (is_device && ::geteuid() != 0) throw IoError(EPERM, "make the device", member.name, exclude_hint);
  if (!is_device && !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode) && !S_ISFIFO(mode) &&
      !S_ISSOCK(mode)) {
    throw BadArchive("it is of an unknown type", exclude_hint);
  }
}

// Returns true for a hard link that carries the file's data. cpio stores the data with the last name of a
// file.
bool is_link_with_contents(const ArchiveMember& member) {
  return !member.hard_link.empty() && member.size.value_or(0) > 0 && !S_ISLNK(member.mode);
}

[[noreturn]] void refuse_past_limit(std::string_view what, uint64_t limit, std::string_view option) {
  throw BadArchive(fmt::format("{} passes the limit of {}", what, limit),
                   fmt::format("if the archive is sound, raise --{}", option));
}

}  // namespace

Unpacker::Unpacker(const ExtractOptions& options, EntrySink& sink,
                   const std::vector<std::string>& destination)
    : options_(options),
      builder_(sink, options.umask),
      destination_(builder_.make_path(destination)),
      resolver_(builder_, destination_, [this] { count_entry(); }),
      filter_(options.members, options.excluded),
      rules_(options) {}

void Unpacker::check_member_count(uint64_t members) const {
  if (options_.members.empty() && options_.excluded.empty()) check_entries(members);
}

void Unpacker::unpack(const ArchiveMember& member, ArchiveReader& reader, const ArchiveInput& input) {
  if (member.name.empty()) throw BadArchive("it has no name that can be read");
  const auto write_contents = [&](const NewFile& file) { copy_contents(member, reader, input, file); };
  const auto names = filter_.includes(member.name) ? names_for(member.name) : std::nullopt;
  if (names) {
    check_kind(member);
    add_member(member, *names, write_contents);
  } else if (is_link_with_contents(member) && filter_.includes(member.hard_link)) {
    // This name is not wanted, but it carries the data for an earlier name that is.
    const auto linked_file = find_linked_file(member);
    if (linked_file && linked_file->is_new && linked_file->attributes.is_file()) {
      builder_.overwrite_file(linked_file->id, rules_.entry_for(member), write_contents);
    }
  }
}

void Unpacker::finish() {
  const auto unmatched = filter_.unmatched();
  if (!unmatched.empty()) {
    throw Error(ErrorKind::bad_data, fmt::format("no member matches {}", escape(unmatched.front())));
  }
  builder_.finish();
}

// Checks a path and splits it into names. Returns nullopt if --strip-components removes the whole path.
std::optional<Unpacker::Names> Unpacker::names_for(std::string_view path) {
  Names names = components(path);
  if (std::find(names.begin(), names.end(), "..") != names.end()) {
    throw BadArchive("it has `..` in a path, which may lead out of the destination", exclude_hint);
  }
  if (path.starts_with('/') && !has_reported_absolute_name_) {
    has_reported_absolute_name_ = true;
    log::notice("removing the leading / from names such as {}", escape(path));
  }
  if (options_.strip_components > 0 && names.size() <= options_.strip_components) return std::nullopt;
  names.erase(names.begin(), names.begin() + static_cast<ptrdiff_t>(options_.strip_components));
  std::erase(names, ".");
  if (names.size() > options_.limits.depth)
    refuse_past_limit("its depth", options_.limits.depth, "max-depth");
  std::for_each(names.begin(), names.end(), check_name);
  return names;
}

void Unpacker::add_member(const ArchiveMember& member, const Names& names,
                          const TreeBuilder::ContentWriter& write_contents) {
  const bool is_directory = S_ISDIR(member.mode) && member.hard_link.empty();
  if (names.empty()) {
    if (!is_directory) throw BadArchive("it would take the place of the destination itself", exclude_hint);
    if (member.convention == ModeAndOwnerRules::tar) {
      builder_.defer_directory_attributes(builder_.sink().stat(destination_), rules_.entry_for(member));
    }
    return;
  }
  count_entry();
  const InodeId parent = resolver_.make_directories(std::span(names).first(names.size() - 1));
  const TreeLocation location = builder_.lookup(parent, names.back());
  if (location.existing && !location.existing->attributes.is_file()) resolver_.clear_cache();

  if (is_directory) {
    add_directory(member, names, location);
  } else if (!member.hard_link.empty()) {
    add_hard_link(member, location, write_contents);
  } else if (S_ISREG(member.mode)) {
    builder_.add_file(location, rules_.entry_for(member), write_contents);
  } else {
    builder_.add_special_file(location, rules_.entry_for(member));
  }
}

void Unpacker::add_directory(const ArchiveMember& member, const Names& names, const TreeLocation& location) {
  // Unlike tar, unzip does not change an old directory, or an old symlink to a directory.
  if (member.convention != ModeAndOwnerRules::tar && location.existing && !location.existing->is_new) {
    builder_.make_writable(builder_.sink().stat(resolver_.make_directories(names)));
  } else {
    builder_.add_directory(location, rules_.entry_for(member));
  }
}

void Unpacker::add_hard_link(const ArchiveMember& member, const TreeLocation& location,
                             const TreeBuilder::ContentWriter& write_contents) {
  const auto linked_file = find_linked_file(member);
  const bool is_usable = linked_file && !linked_file->attributes.is_directory();
  if (!is_link_with_contents(member)) {
    if (!is_usable) {
      throw BadArchive(fmt::format("it is a hard link to {}, and no such file is in the destination",
                                   escape(member.hard_link)));
    }
    builder_.add_link(location, linked_file->id);
    return;
  }
  EntrySpec entry = rules_.entry_for(member);
  entry.mode = S_IFREG | (entry.mode & ALLPERMS);
  // An old file may have hard links outside the destination, so canny never writes to it.
  if (is_usable && linked_file->is_new && linked_file->attributes.is_file()) {
    builder_.add_link(location, linked_file->id);
    builder_.overwrite_file(linked_file->id, entry, write_contents);
  } else {
    builder_.add_file(location, entry, write_contents);
  }
}

std::optional<InodeInfo> Unpacker::find_linked_file(const ArchiveMember& link) {
  const auto names = names_for(link.hard_link);
  return names ? resolver_.find(*names) : std::nullopt;
}

void Unpacker::copy_contents(const ArchiveMember& member, ArchiveReader& reader, const ArchiveInput& input,
                             const NewFile& file) {
  if (!member.is_sparse) check_bytes(member.size.value_or(0));
  uint64_t end = 0;
  while (const auto block = reader.next_block()) {
    input.check_cancel();
    if (block->bytes.empty()) continue;
    check_bytes(block->bytes.size());
    bytes_ += block->bytes.size();
    if (block->offset < end) throw BadArchive("the map of its holes is damaged");
    end = block->offset + block->bytes.size();
    if (member.size && end > *member.size) throw BadArchive("it holds more than its header says");
    builder_.sink().write(file, block->offset, block->bytes);
  }
  if (member.size && end < *member.size) {
    if (member.convention != ModeAndOwnerRules::tar) throw BadArchive("it holds less than its header says");
    builder_.sink().resize(file, *member.size);
  }
}

void Unpacker::check_entries(uint64_t more) const {
  const uint64_t limit = options_.limits.entries;
  if (more > limit - entries_) refuse_past_limit("the number of entries", limit, "max-entries");
}

void Unpacker::check_bytes(uint64_t more) const {
  const uint64_t limit = options_.limits.bytes;
  if (more > limit - bytes_) refuse_past_limit("the expanded size in bytes", limit, "max-size");
}

void Unpacker::count_entry() {
  check_entries(1);
  ++entries_;
}

}  // namespace canny
