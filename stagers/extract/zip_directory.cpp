// The layouts are those of PKWARE's APPNOTE.TXT, sections 4.3 to 4.6.
#include "stagers/extract/zip_directory.hpp"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>

#include "txn/base/escape.hpp"

namespace canny {
namespace {

constexpr size_t end_size = 22;
constexpr size_t locator_size = 20;
constexpr size_t end64_size = 56;
constexpr size_t record_size = 46;
constexpr size_t local_header_size = 30;
constexpr size_t longest_field = 0xffff;
constexpr uint64_t see_zip64 = 0xffff'ffff;
constexpr uint64_t zip64_field = 0x0001;
constexpr uint64_t unicode_path_field = 0x7075;
constexpr uint64_t utf8_flag = 1U << 11U;

enum System : uint8_t {
  fat = 0,
  unix_like = 3,
  hpfs = 6,
  ntfs = 10,
  ntfs_by_info_zip = 11,
  vfat = 14,
  darwin = 19
};

[[noreturn]] void damaged() { throw BadArchive("its zip directory is damaged"); }

std::string_view slice(std::string_view bytes, size_t start, size_t size) {
  if (start + size > bytes.size()) damaged();
  return bytes.substr(start, size);
}

uint64_t number(std::string_view bytes, size_t start, size_t size) {
  const std::string_view digits = slice(bytes, start, size);
  uint64_t value = 0;
  for (size_t i = size; i-- > 0;) value = value << 8U | static_cast<unsigned char>(digits[i]);
  return value;
}

std::string read_up_to(Input& input, uint64_t offset, size_t size) {
  std::string bytes(size, '\0');
  bytes.resize(input.read_at(offset, bytes));
  return bytes;
}

std::string_view extra_field(std::string_view extra, uint64_t id) {
  while (extra.size() >= 4) {
    const std::string_view field = slice(extra, 4, number(extra, 2, 2));
    if (number(extra, 0, 2) == id) return field;
    extra.remove_prefix(4 + field.size());
  }
  return {};
}

// What the records at the end say of the directory.
struct Summary {
  uint64_t count = 0;
  uint64_t size = 0;
  uint64_t offset = 0;    // from the start of the zip proper
  uint64_t position = 0;  // in the input, of the record that follows the directory
  bool is_split = false;
};

std::optional<uint64_t> find_end(Input& input) {
  const uint64_t start = input.size() - std::min<uint64_t>(input.size(), end_size + longest_field);
  const std::string tail = read_up_to(input, start, end_size + longest_field);
  if (tail.size() < end_size) return std::nullopt;
  const size_t found = tail.rfind("PK\5\6", tail.size() - end_size);
  if (found == std::string::npos) return std::nullopt;
  return start + found;
}

Summary read_summary(Input& input, uint64_t end) {
  if (end >= end64_size + locator_size && read_up_to(input, end - locator_size, 4) == "PK\6\7") {
    // The stated offset is wrong if something was put before the zip.
    const uint64_t stated = number(read_up_to(input, end - locator_size, locator_size), 8, 8);
    for (const uint64_t position : {end - locator_size - end64_size, stated}) {
      const std::string bytes = read_up_to(input, position, end64_size);
      if (!bytes.starts_with("PK\6\6")) continue;
      return {number(bytes, 32, 8), number(bytes, 40, 8), number(bytes, 48, 8), position,
              number(bytes, 16, 4) > 0};
    }
    damaged();
  }
  const std::string bytes = read_up_to(input, end, end_size);
  return {number(bytes, 10, 2), number(bytes, 12, 4), number(bytes, 16, 4), end, number(bytes, 4, 2) > 0};
}

}  // namespace

uint32_t zip_checksum(std::string_view bytes) {
  return static_cast<uint32_t>(
      crc32_z(0, static_cast<const Bytef*>(static_cast<const void*>(bytes.data())), bytes.size()));
}

uint32_t ZipDirectory::Record::unix_mode() const {
  return system == unix_like || system == darwin ? attributes >> 16U : 0;
}

bool ZipDirectory::Record::is_from_dos() const {
  return system == fat || system == hpfs || system == ntfs || system == ntfs_by_info_zip || system == vfat;
}

std::optional<ZipDirectory> ZipDirectory::read(Input& input) {
  const auto end = find_end(input);
  if (!end) return std::nullopt;
  const Summary summary = read_summary(input, *end);
  if (summary.is_split)
    throw BadArchive("it is one part of a split zip", "join the parts: zip -s 0 PART --out WHOLE");
  if (summary.size > summary.position || summary.offset > summary.position - summary.size) damaged();

  ZipDirectory directory;
  directory.start_ = summary.position - summary.size - summary.offset;
  directory.end_ = *end + end_size;
  directory.read_records(input, summary.position - summary.size, summary.size);
  // Some programs let a 16-bit count wrap round or stick at its largest value.
  const size_t count = directory.records_.size();
  const bool is_stuck = summary.count == longest_field && count > longest_field;
  if (summary.count != count && summary.count != (count & longest_field) && !is_stuck) damaged();
  directory.sort_and_check(summary.offset);
  return directory;
}

std::string_view ZipDirectory::name_of(const Record& record) const {
  return std::string_view(names_).substr(record.name_start, record.name_size);
}

void ZipDirectory::read_records(Input& input, uint64_t position, uint64_t size) {
  constexpr size_t longest_record = record_size + 3 * longest_field;
  while (size > 0) {
    const std::string chunk = read_up_to(input, position, std::min(size, 4 * mib));
    const size_t reserve = chunk.size() == 4 * mib ? longest_record : 0;
    size_t used = 0;
    do {
      used += add_record(std::string_view(chunk).substr(used));
    } while (used + reserve < chunk.size());
    position += used;
    size -= used;
  }
}

size_t ZipDirectory::add_record(std::string_view bytes) {
  if (!bytes.starts_with("PK\1\2")) damaged();
  std::string_view name = slice(bytes, record_size, number(bytes, 28, 2));
  const std::string_view extra = slice(bytes, record_size + name.size(), number(bytes, 30, 2));
  const size_t size = slice(bytes, 0, record_size + name.size() + extra.size() + number(bytes, 32, 2)).size();

  // The zip64 field holds, in this order, only the numbers that did not fit.
  size_t wide = 0;
  const auto widened = [&](size_t start) {
    const uint64_t narrow = number(bytes, start, 4);
    return narrow == see_zip64 ? number(extra_field(extra, zip64_field), 8 * wide++, 8) : narrow;
  };
  widened(24);
  Record record;
  record.packed_size = widened(20);
  record.offset = widened(42);
  record.system = static_cast<uint8_t>(number(bytes, 5, 1));
  record.checksum = static_cast<uint32_t>(number(bytes, 16, 4));
  record.attributes = static_cast<uint32_t>(number(bytes, 38, 4));
  record.is_utf8 = (number(bytes, 8, 2) & utf8_flag) != 0;

  const std::string_view unicode = extra_field(extra, unicode_path_field);
  if (unicode.size() > 5 && number(unicode, 1, 4) == zip_checksum(name)) {
    name = unicode.substr(5);
    record.is_utf8 = true;
  }
  record.name_start = names_.size();
  record.name_size = static_cast<uint16_t>(name.size());
  names_ += name;
  records_.push_back(record);
  return size;
}

void ZipDirectory::sort_and_check(uint64_t directory_offset) {
  std::sort(records_.begin(), records_.end(),
            [](const Record& a, const Record& b) { return a.offset < b.offset; });
  uint64_t limit = directory_offset;
  for (const Record& record : boost::adaptors::reverse(records_)) {
    const uint64_t room = limit - std::min(limit, record.offset);
    if (room < local_header_size || room - local_header_size < record.packed_size) {
      throw BadArchive(fmt::format("member {} overlaps another, as in a zip bomb", escape(name_of(record))));
    }
    limit = record.offset;
  }
}

}  // namespace canny
