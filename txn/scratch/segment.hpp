// A segment is one file of the scratch store. It holds the blocks of many of the job's files.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"

namespace canny {

// Reports that bytes in scratch cannot be read, or differ from the bytes that were written. A retry cannot
// help.
class ScratchDamage : public Error {
 public:
  explicit ScratchDamage(const std::string& cause)
      : Error(ErrorKind::io, "cannot read from scratch: " + cause) {}
};

// Reads and writes a segment file. It never syncs the file. Any thread may call these functions.
class Segment : Immovable {
 public:
  // Opens the file whose name is `number` in the open directory, and creates the file if it does not exist.
  Segment(int directory, uint64_t number);

  [[nodiscard]] uint64_t number() const { return number_; }
  [[nodiscard]] std::string file_name() const { return std::to_string(number_); }

  // Returns false if something has deleted the file. This process can still read and write a deleted segment.
  [[nodiscard]] bool is_linked() const;

  // Writes all of the bytes. Returns false if the disk or the quota is full, and throws for any other error.
  [[nodiscard]] bool write(uint64_t offset, std::string_view bytes) const;
  // Fills the whole buffer, or throws ScratchDamage.
  void read(uint64_t offset, std::span<char> buffer) const;
  // Returns false if the file system could not punch the hole.
  [[nodiscard]] bool punch_hole(uint64_t offset, uint64_t length) const;

  // Tests whether punching a hole frees disk space at once. The test overwrites the beginning of the file, so
  // call this function only while the segment is empty.
  [[nodiscard]] bool punching_frees_space() const;

 private:
  uint64_t number_;
  Descriptor fd_;
  uint64_t file_system_type_ = 0;
};

}  // namespace canny
