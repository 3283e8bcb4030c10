// The interface for a piece of a file's data that is held somewhere other than in the file's staged copy: in
// scratch, in memory, or in another file.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// Holds bytes that never change. Rewriting a range of a file creates a new block, so a reader needs no lock.
// The space of a block is released when the last reference to the block is destroyed.
class Block : Immovable {
 public:
  // Tells another process where to find a range of a block.
  struct Address {
    // This is the number of the scratch segment that holds the range. It is 0 if the data is in `bytes`
    // instead.
    uint64_t segment = 0;
    uint64_t offset = 0;
    uint64_t length = 0;
    std::string bytes;
    // Each checksum covers a whole chunk. So the checksums also cover `bytes_before` bytes before the range,
    // and `bytes_after` bytes after it.
    std::vector<uint64_t> checksums;
    uint64_t bytes_before = 0;
    uint64_t bytes_after = 0;
  };

  virtual ~Block() = default;

  // Fills the whole buffer, or throws. Any thread may call this function.
  virtual void read(uint64_t offset, std::span<char> buffer) const = 0;

  // Returns the whole block if it is in this process's memory, and otherwise nothing.
  [[nodiscard]] virtual std::string_view bytes_in_memory() const { return {}; }

  // Returns the address of a range of the block, or std::nullopt if the block is external.
  [[nodiscard]] virtual std::optional<Address> address(uint64_t /*offset*/, uint64_t /*length*/) const {
    return std::nullopt;
  }

  // Returns true if the bytes are in a file that does not belong to scratch, such as the source of a copy.
  [[nodiscard]] bool is_external() const { return !address(0, 0); }
  // Returns true if the bytes are in a file that the job has written. In an old file, any other external
  // block repeats the file's original bytes.
  [[nodiscard]] virtual bool is_in_job_file() const { return false; }
};

using BlockRef = std::shared_ptr<const Block>;

}  // namespace canny
