// A zip's central directory. libarchive reads it too, but tells neither a name's stored bytes nor the system
// that made it: it drops a name that the locale cannot spell, and recomposes the accents of the others.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stagers/extract/input.hpp"

namespace canny {

class ZipDirectory {
 public:
  struct Record {
    uint64_t offset = 0;  // of the local header
    uint64_t packed_size = 0;
    uint64_t name_start = 0;
    uint32_t attributes = 0;
    uint32_t checksum = 0;
    uint16_t name_size = 0;
    uint8_t system = 0;
    bool is_utf8 = false;

    // Type and permissions, or 0 if it was made on a system that has none.
    [[nodiscard]] uint32_t unix_mode() const;
    [[nodiscard]] bool is_from_dos() const;
  };

  // Nothing if the input does not end as a zip does. Throws BadArchive if the directory is damaged.
  static std::optional<ZipDirectory> read(Input& input);

  // In the order of their data, in which libarchive meets them.
  [[nodiscard]] const std::vector<Record>& records() const { return records_; }
  [[nodiscard]] std::string_view name_of(const Record& record) const;
  // The zip proper, without a program before it or a comment after it.
  [[nodiscard]] uint64_t start() const { return start_; }
  [[nodiscard]] uint64_t end() const { return end_; }

 private:
  void read_records(Input& input, uint64_t position, uint64_t size);
  size_t add_record(std::string_view bytes);
  void sort_and_check(uint64_t directory_offset);

  std::vector<Record> records_;
  std::string names_;
  uint64_t start_ = 0;
  uint64_t end_ = 0;
};

// The checksum that zip uses.
uint32_t zip_checksum(std::string_view bytes);

}  // namespace canny
