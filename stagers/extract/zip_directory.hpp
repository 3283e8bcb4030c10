// A zip's central directory. libarchive reads it too, but tells neither a name's stored bytes nor the system
// that made it: it drops a name that the locale cannot spell, and recomposes the accents of the others.
// It also keeps all of it in memory, so it is shown one batch of records at a time.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stagers/extract/input.hpp"

namespace canny {

class ZipDirectory {
 public:
  struct Record {
    std::string name;
    uint64_t offset = 0;  // of the local header
    uint64_t packed_size = 0;
    uint32_t attributes = 0;
    uint32_t checksum = 0;
    uint32_t size = 0;  // of the record as stored
    uint8_t system = 0;
    bool is_utf8 = false;

    // Type and permissions, or 0 if it was made on a system that has none.
    [[nodiscard]] uint32_t unix_mode() const;
    [[nodiscard]] bool is_from_dos() const;
  };

  struct Batch {
    std::vector<Record> records;  // in the order of their data, in which libarchive meets them
    std::string ending;           // makes the bytes from start() to end() a zip of just these members
  };

  // Nothing if the input does not end as a zip does. Throws BadArchive if the directory is damaged.
  static std::optional<ZipDirectory> read(Input& input);

  [[nodiscard]] uint64_t count() const { return count_; }
  // The members' data, without a program before it or the directory after it.
  [[nodiscard]] uint64_t start() const { return start_; }
  [[nodiscard]] uint64_t end() const { return end_; }

  // Has no records once all are taken.
  Batch take_batch(Input& input);

 private:
  // What is kept of a record until its turn.
  struct Stub {
    uint64_t offset = 0;
    uint64_t packed_size = 0;
    uint64_t position = 0;  // in the input
    uint32_t size = 0;
  };

  void read_stubs(Input& input, uint64_t size);
  void sort_and_check(Input& input);

  std::deque<Stub> stubs_;
  uint64_t count_ = 0;
  uint64_t start_ = 0;
  uint64_t end_ = 0;
};

// The checksum that zip uses.
uint32_t zip_checksum(std::string_view bytes);

}  // namespace canny
