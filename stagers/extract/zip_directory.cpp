// The record layouts are those of PKWARE's APPNOTE.TXT, sections 4.3 to 4.6.
#include "stagers/extract/zip_directory.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>

#include "txn/api/tuning.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

constexpr size_t end_size = 22;
constexpr size_t locator_size = 20;
constexpr size_t end64_size = 56;
constexpr size_t record_size = 46;
constexpr size_t attributes_offset = 38;
constexpr size_t local_header_size = 30;
constexpr size_t max_uint16 = 0xffff;
// A comment of up to 65,535 bytes, or padding, can follow the end record. unzip searches a little less than
// this.
constexpr size_t end_search_size = 80 * kib;
// This value means that the real number is in the zip64 field.
constexpr uint64_t zip64_placeholder = 0xffff'ffff;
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

[[noreturn]] void throw_damaged() { throw BadArchive("its zip directory is damaged"); }

std::string_view slice(std::string_view bytes, size_t start, size_t size) {
  if (start + size > bytes.size()) throw_damaged();
  return bytes.substr(start, size);
}

uint64_t read_little_endian(std::string_view bytes, size_t start, size_t size) {
  const std::string_view digits = slice(bytes, start, size);
  uint64_t value = 0;
  for (size_t i = size; i-- > 0;) value = value << 8U | static_cast<unsigned char>(digits[i]);
  return value;
}

std::string read_up_to(ArchiveInput& input, uint64_t offset, size_t size) {
  std::string bytes(size, '\0');
  bytes.resize(input.read_at(offset, bytes));
  return bytes;
}

std::string_view extra_field(std::string_view extra, uint64_t id) {
  while (extra.size() >= 4) {
    const std::string_view field = slice(extra, 4, read_little_endian(extra, 2, 2));
    if (read_little_endian(extra, 0, 2) == id) return field;
    extra.remove_prefix(4 + field.size());
  }
  return {};
}

// What the end records say about the central directory.
struct DirectorySummary {
  uint64_t count = 0;
  uint64_t size = 0;
  uint64_t offset = 0;    // The directory's offset from the start of the zip, which other data may precede.
  uint64_t position = 0;  // The offset in the input of the record that follows the directory.
  bool is_split = false;
};

// Returns the offset of the last end record before the offset `limit`.
std::optional<uint64_t> find_end(ArchiveInput& input, uint64_t limit) {
  const uint64_t start = limit - std::min<uint64_t>(limit, end_search_size);
  const std::string tail = read_up_to(input, start, limit - start);
  if (tail.size() < end_size) return std::nullopt;
  const size_t found = tail.rfind("PK\5\6", tail.size() - end_size);
  if (found == std::string::npos) return std::nullopt;
  return start + found;
}

// Returns true if the zip that starts at this offset is only a member of a larger zip, whose own directory
// has been cut off. A zip that directly follows another whole zip is no such member.
bool is_member_of_cut_zip(ArchiveInput& input, uint64_t start) {
  if (start == 0 || read_up_to(input, 0, 4) != "PK\3\4") return false;
  const auto end = find_end(input, start);
  return !end || *end + end_size + read_little_endian(read_up_to(input, *end, end_size), 20, 2) != start;
}

DirectorySummary read_summary(ArchiveInput& input, uint64_t end) {
  if (end >= end64_size + locator_size && read_up_to(input, end - locator_size, 4) == "PK\6\7") {
    // The stored offset is wrong if other data precedes the zip, so the usual position is tried first.
    const uint64_t stated = read_little_endian(read_up_to(input, end - locator_size, locator_size), 8, 8);
    for (const uint64_t position : {end - locator_size - end64_size, stated}) {
      const std::string bytes = read_up_to(input, position, end64_size);
      if (!bytes.starts_with("PK\6\6")) continue;
      return {read_little_endian(bytes, 32, 8), read_little_endian(bytes, 40, 8),
              read_little_endian(bytes, 48, 8), position, read_little_endian(bytes, 16, 4) > 0};
    }
    throw_damaged();
  }
  const std::string bytes = read_up_to(input, end, end_size);
  return {read_little_endian(bytes, 10, 2), read_little_endian(bytes, 12, 4),
          read_little_endian(bytes, 16, 4), end, read_little_endian(bytes, 4, 2) > 0};
}

ZipDirectory::Record parse_record(std::string_view bytes) {
  if (!bytes.starts_with("PK\1\2")) throw_damaged();
  std::string_view name = slice(bytes, record_size, read_little_endian(bytes, 28, 2));
  const std::string_view extra = slice(bytes, record_size + name.size(), read_little_endian(bytes, 30, 2));
  const size_t size =
      slice(bytes, 0, record_size + name.size() + extra.size() + read_little_endian(bytes, 32, 2)).size();

  // The zip64 field holds only the numbers that did not fit in 32 bits. Their order is the uncompressed size,
  // the compressed size and the offset.
  size_t wide = 0;
  const auto widened = [&](size_t start) {
    const uint64_t narrow = read_little_endian(bytes, start, 4);
    return narrow == zip64_placeholder ? read_little_endian(extra_field(extra, zip64_field), 8 * wide++, 8)
                                       : narrow;
  };
  ZipDirectory::Record record{.size = static_cast<uint32_t>(size)};
  record.is_empty = widened(24) == 0;
  record.compressed_size = widened(20);
  record.offset = widened(42);
  record.system = static_cast<uint8_t>(read_little_endian(bytes, 5, 1));
  record.is_compressed = read_little_endian(bytes, 10, 2) != 0;
  record.dos_time = static_cast<uint32_t>(read_little_endian(bytes, 12, 4));
  record.checksum = static_cast<uint32_t>(read_little_endian(bytes, 16, 4));
  record.attributes = static_cast<uint32_t>(read_little_endian(bytes, attributes_offset, 4));
  record.is_utf8 = (read_little_endian(bytes, 8, 2) & utf8_flag) != 0;

  const std::string_view unicode = extra_field(extra, unicode_path_field);
  if (unicode.size() > 5 && read_little_endian(unicode, 1, 4) == zip_checksum(name)) {
    name = unicode.substr(5);
    record.is_utf8 = true;
  }
  record.name = name;
  return record;
}

// Builds the three records that end a zip64 archive, for a central directory with this number of records,
// size and offset.
std::string end_records(uint64_t count, uint64_t size, uint64_t offset) {
  constexpr uint64_t zip64_version = 45;
  constexpr uint64_t all = UINT64_MAX;
  std::string bytes;
  const auto add = [&](std::string_view signature,
                       std::initializer_list<std::pair<uint64_t, unsigned>> fields) {
    bytes += signature;
    for (const auto& [value, width] : fields) {
      for (unsigned i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
    }
  };
  add("PK\6\6", {{end64_size - 12, 8},
                 {zip64_version, 2},
                 {zip64_version, 2},
                 {0, 8},
                 {count, 8},
                 {count, 8},
                 {size, 8},
                 {offset, 8}});
  add("PK\6\7", {{0, 4}, {offset + size, 8}, {1, 4}});
  add("PK\5\6", {{0, 4}, {all, 4}, {all, 8}, {0, 2}});
  return bytes;
}

}  // namespace

uint32_t zip_checksum(std::string_view bytes, uint32_t before) {
  // For a null pointer, zlib would return 0.
  if (bytes.empty()) return before;
  return static_cast<uint32_t>(
      crc32_z(before, static_cast<const Bytef*>(static_cast<const void*>(bytes.data())), bytes.size()));
}

uint32_t ZipDirectory::Record::unix_mode() const {
  return system == unix_like || system == darwin ? attributes >> 16U : 0;
}

bool ZipDirectory::Record::is_symlink() const {
  return system == unix_like && S_ISLNK(unix_mode()) && !is_empty;
}

bool ZipDirectory::Record::is_from_dos() const {
  return system == fat || system == hpfs || system == ntfs || system == ntfs_by_info_zip || system == vfat;
}

std::optional<ZipDirectory> ZipDirectory::read(ArchiveInput& input) {
  const auto end = find_end(input, input.size());
  if (!end) return std::nullopt;
  const DirectorySummary summary = read_summary(input, *end);
  if (summary.is_split)
    throw BadArchive("it is one part of a split zip", "join the parts: zip -s 0 PART --out WHOLE");
  if (summary.size > summary.position || summary.offset > summary.position - summary.size) throw_damaged();

  ZipDirectory directory;
  directory.end_ = summary.position - summary.size;
  directory.start_ = directory.end_ - summary.offset;
  if (is_member_of_cut_zip(input, directory.start_)) return std::nullopt;
  directory.read_index(input, summary.size);
  directory.count_ = directory.index_.size();
  const uint64_t count = directory.count_;
  // Some programs let the 16-bit count wrap around, and others stop it at its largest value.
  const bool is_saturated = summary.count == max_uint16 && count > max_uint16;
  if (summary.count != count && summary.count != (count & max_uint16) && !is_saturated) throw_damaged();
  directory.sort_and_check(input);
  return directory;
}

void ZipDirectory::read_index(ArchiveInput& input, uint64_t size) {
  constexpr size_t max_record_size = record_size + 3 * max_uint16;
  static_assert(tuning::zip_directory_read_size > max_record_size);
  for (uint64_t position = end_; size > 0;) {
    const std::string chunk = read_up_to(input, position, std::min(size, tuning::zip_directory_read_size));
    // A full chunk may end in the middle of a record, so its last records are left for the next chunk.
    const size_t reserve = chunk.size() == tuning::zip_directory_read_size ? max_record_size : 0;
    size_t used = 0;
    do {
      const Record record = parse_record(std::string_view(chunk).substr(used));
      index_.push_back({record.offset, record.compressed_size, position + used, record.size});
      used += record.size;
    } while (used + reserve < chunk.size());
    position += used;
    size -= used;
  }
}

void ZipDirectory::sort_and_check(ArchiveInput& input) {
  std::sort(index_.begin(), index_.end(),
            [](const IndexEntry& a, const IndexEntry& b) { return a.offset < b.offset; });
  uint64_t limit = end_ - start_;
  for (const IndexEntry& indexed : boost::adaptors::reverse(index_)) {
    const uint64_t available = limit - std::min(limit, indexed.offset);
    if (available < local_header_size || available - local_header_size < indexed.compressed_size) {
      const Record record = parse_record(read_up_to(input, indexed.position, indexed.size));
      throw BadArchive(fmt::format("member {} overlaps another, as in a zip bomb", escape(record.name)));
    }
    limit = indexed.offset;
  }
}

ZipDirectory::Batch ZipDirectory::take_batch(ArchiveInput& input) {
  Batch batch;
  std::string& bytes = batch.trailer;
  // Adjacent records are read with one call. Nearly all records are adjacent.
  while (!index_.empty() && bytes.size() < tuning::zip_batch_size) {
    const uint64_t position = index_.front().position;
    size_t size = 0;
    while (!index_.empty() && index_.front().position == position + size &&
           bytes.size() + size < tuning::zip_batch_size) {
      size += index_.front().size;
      index_.pop_front();
    }
    const size_t wanted = bytes.size() + size;
    bytes += read_up_to(input, position, size);
    if (bytes.size() != wanted) throw_damaged();
  }
  constexpr std::string_view regular_file("\0\0\xa4\x81", 4);  // These attributes mean the mode 0100644.
  for (size_t start = 0; start < bytes.size(); start += batch.records.back().size) {
    batch.records.push_back(parse_record(std::string_view(bytes).substr(start)));
    bytes.replace(start + attributes_offset, regular_file.size(), regular_file);
  }
  bytes += end_records(batch.records.size(), bytes.size(), end_ - start_);
  return batch;
}

}  // namespace canny
