#pragma once

#include <span>
#include <string>
#include <string_view>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/error.hpp"

namespace canny {

// One file of the scratch store. Any thread may call.
// Bytes in scratch cannot be read, or are not those that were written. Trying again cannot help.
class ScratchDamage : public Error {
 public:
  explicit ScratchDamage(const std::string& cause)
      : Error(Failure::io, "cannot read from scratch: " + cause) {}
};

class Segment : Immovable {
 public:
  // Opens the file `number` in the directory, making it if it is missing.
  Segment(int directory, uint64_t number);

  [[nodiscard]] uint64_t number() const { return number_; }
  [[nodiscard]] std::string file_name() const { return std::to_string(number_); }

  // False once something has deleted it. It can still be read and written by this process.
  [[nodiscard]] bool has_name() const;

  // False if the disk is full.
  [[nodiscard]] bool write(uint64_t offset, std::string_view bytes) const;
  void read(uint64_t offset, std::span<char> buffer) const;
  // False if the file system cannot.
  [[nodiscard]] bool punch(uint64_t offset, uint64_t length) const;

  // Writes a little and punches it, to see whether that frees space at once.
  [[nodiscard]] bool punching_frees_space() const;

 private:
  uint64_t number_;
  Descriptor fd_;
  uint64_t file_system_type_ = 0;
};

}  // namespace canny
