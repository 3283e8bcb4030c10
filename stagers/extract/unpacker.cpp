#include "stagers/extract/unpacker.hpp"

#include <algorithm>
#include <climits>
#include <utility>

#include "stagers/common/paths.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/names.hpp"

namespace canny {
namespace {

constexpr const char* exclude_hint = "--exclude leaves a member out";

void check_name(std::string_view name) {
  if (name.size() > NAME_MAX) throw BadArchive("it has a name of more than 255 bytes", exclude_hint);
  if (!is_plain_name(name)) throw BadArchive("its name holds a zero byte");
  if (is_hidden(name)) throw BadArchive("it has a name that canny keeps for itself", exclude_hint);
}

void check_kind(const Member& member) {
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

// cpio stores the contents with a file's last name.
bool is_link_with_contents(const Member& member) {
  return !member.hard_link.empty() && member.size.value_or(0) > 0 && !S_ISLNK(member.mode);
}

[[noreturn]] void refuse_past_limit(std::string_view what, uint64_t limit, std::string_view option) {
  throw BadArchive(fmt::format("{} passes the limit of {}", what, limit),
                   fmt::format("if the archive is sound, raise --{}", option));
}

}  // namespace

Unpacker::Unpacker(const ExtractOptions& options, Sink& sink, const std::vector<std::string>& destination)
    : options_(options),
      placer_(sink, options.umask),
      destination_(placer_.make_path(destination)),
      resolver_(placer_, destination_, [this] { count_entry(); }),
      selection_(options.members, options.excluded),
      rules_(options) {}

void Unpacker::expect(uint64_t members) const {
  if (options_.members.empty() && options_.excluded.empty()) check_entries(members);
}

void Unpacker::unpack(const Member& member, Reader& reader, const Input& input) {
  if (member.name.empty()) throw BadArchive("it has no name that can be read");
  const auto fill = [&](const NewFile& file) { copy_contents(member, reader, input, file); };
  const auto names = selection_.includes(member.name) ? names_for(member.name) : std::nullopt;
  if (names) {
    check_kind(member);
    put(member, *names, fill);
  } else if (is_link_with_contents(member) && selection_.includes(member.hard_link)) {
    const auto original = original_of(member);
    if (original && original->is_new && original->attributes.is_file()) {
      placer_.refill(original->id, rules_.entry_for(member), fill);
    }
  }
}

void Unpacker::finish() {
  const auto unmatched = selection_.unmatched();
  if (!unmatched.empty()) {
    throw Error(Failure::bad_data, fmt::format("no member matches {}", escape(unmatched.front())));
  }
  placer_.finish();
}

// Nothing if the whole path is stripped away.
std::optional<Unpacker::Names> Unpacker::names_for(std::string_view path) {
  Names names = components(path);
  if (std::find(names.begin(), names.end(), "..") != names.end()) {
    throw BadArchive("it has `..` in a path, which may lead out of the destination", exclude_hint);
  }
  if (path.starts_with('/') && !std::exchange(has_met_absolute_name_, true)) {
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

void Unpacker::put(const Member& member, const Names& names, const Placer::Fill& fill) {
  const bool is_directory = S_ISDIR(member.mode) && member.hard_link.empty();
  if (names.empty()) {
    if (!is_directory) throw BadArchive("it would take the place of the destination itself", exclude_hint);
    if (member.convention != Convention::tar) return;
    return placer_.describe(placer_.sink().stat(destination_), rules_.entry_for(member));
  }
  count_entry();
  const InodeId parent = resolver_.make_directories(std::span(names).first(names.size() - 1));
  const Place place = placer_.find(parent, names.back());
  if (place.occupant && !place.occupant->attributes.is_file()) resolver_.forget();

  if (is_directory) {
    put_directory(member, names, place);
  } else if (!member.hard_link.empty()) {
    put_link(member, place, fill);
  } else if (S_ISREG(member.mode)) {
    placer_.file(place, rules_.entry_for(member), fill);
  } else {
    placer_.special(place, rules_.entry_for(member));
  }
}

void Unpacker::put_directory(const Member& member, const Names& names, const Place& place) {
  // Unlike tar, unzip leaves alone a directory that was there before, or a symlink to one.
  if (member.convention != Convention::tar && place.occupant && !place.occupant->is_new) {
    placer_.unlock(placer_.sink().stat(resolver_.make_directories(names)));
  } else {
    placer_.directory(place, rules_.entry_for(member));
  }
}

void Unpacker::put_link(const Member& member, const Place& place, const Placer::Fill& fill) {
  const auto original = original_of(member);
  const bool is_usable = original && !original->attributes.is_directory();
  if (!is_link_with_contents(member)) {
    if (!is_usable) {
      throw BadArchive(fmt::format("it is a hard link to {}, and no such file is in the destination",
                                   escape(member.hard_link)));
    }
    return placer_.link(place, original->id);
  }
  NewEntry entry = rules_.entry_for(member);
  entry.mode = S_IFREG | (entry.mode & ALLPERMS);
  // An older file may have names outside the destination, so it is never written to.
  if (is_usable && original->is_new && original->attributes.is_file()) {
    placer_.link(place, original->id);
    placer_.refill(original->id, entry, fill);
  } else {
    placer_.file(place, entry, fill);
  }
}

std::optional<InodeInfo> Unpacker::original_of(const Member& link) {
  const auto names = names_for(link.hard_link);
  return names ? resolver_.find(*names) : std::nullopt;
}

void Unpacker::copy_contents(const Member& member, Reader& reader, const Input& input, const NewFile& file) {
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
    placer_.sink().write(file, block->offset, block->bytes);
  }
  if (member.size && end < *member.size) {
    if (member.convention != Convention::tar) throw BadArchive("it holds less than its header says");
    placer_.sink().resize(file, *member.size);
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
