// Parses the central directory of a zip archive.
//
// libarchive parses the directory too, but it reports neither the stored bytes of a name nor the system that
// made the member. It drops a name that the locale cannot represent, and recomposes the accents in other
// names. It also keeps the whole directory in memory, so canny gives it one batch of records at a time.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stagers/extract/archive_input.hpp"

namespace canny {

class ZipDirectory {
 public:
  struct Record {
    std::string name;
    uint64_t offset = 0;  // The offset of the member's local header.
    uint64_t compressed_size = 0;
    uint32_t attributes = 0;
    uint32_t checksum = 0;
    uint32_t size = 0;      // The size of this record in the directory.
    uint32_t dos_time = 0;  // The date is in the upper half, and the time of day in the lower half.
    uint8_t system = 0;
    bool is_compressed = false;
    bool is_empty = false;
    bool is_utf8 = false;

    // Returns the file type and permissions, or 0 if the member comes from a system that has no Unix modes.
    [[nodiscard]] uint32_t unix_mode() const;
    [[nodiscard]] bool is_symlink() const;
    [[nodiscard]] bool is_from_dos() const;
  };

  struct Batch {
    // The records are in the order of their data, which is the order in which libarchive returns the members.
    std::vector<Record> records;
    // The input from start() to end(), followed by these bytes, is a zip that has only these members. They
    // all have the mode of a regular file there, because libarchive skips the data of any other type.
    std::string trailer;
  };

  // Returns nullopt if the input does not end like a zip. Throws BadArchive if the directory is damaged.
  static std::optional<ZipDirectory> read(ArchiveInput& input);

  [[nodiscard]] uint64_t count() const { return count_; }
  // These offsets enclose the members' data. They leave out the directory, and anything before the zip, such
  // as a self-extracting program.
  [[nodiscard]] uint64_t start() const { return start_; }
  [[nodiscard]] uint64_t end() const { return end_; }

  // Returns the next batch. The batch has no records once all records have been taken.
  Batch take_batch(ArchiveInput& input);

 private:
  // The few fields of a record that stay in memory until its batch is taken.
  struct IndexEntry {
    uint64_t offset = 0;
    uint64_t compressed_size = 0;
    uint64_t position = 0;  // The offset of the record in the input.
    uint32_t size = 0;
  };

  void read_index(ArchiveInput& input, uint64_t size);
  // Sorts the records in the order of their data, and refuses members that overlap.
  void sort_and_check(ArchiveInput& input);

  std::deque<IndexEntry> index_;
  uint64_t count_ = 0;
  uint64_t start_ = 0;
  uint64_t end_ = 0;
};

// Returns the CRC-32 of the bytes, which is the checksum that zip uses. `before` is the checksum of any
// bytes that precede them.
uint32_t zip_checksum(std::string_view bytes, uint32_t before = 0);

}  // namespace canny
