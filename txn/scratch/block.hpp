#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// Bytes that never change, held somewhere other than their staged file. A rewrite makes a new block, so a
// reader needs no lock, and the room that a block takes is freed when the last reference to it goes.
class Block : Immovable {
 public:
  // Where another process would find the bytes: in a file of scratch, or else in `bytes`.
  struct Address {
    uint64_t segment = 0;
    uint64_t offset = 0;
    uint64_t length = 0;
    std::string bytes;
    // The checksums cover whole chunks, and so this many bytes before and after the wanted ones too.
    std::vector<uint64_t> checksums;
    uint64_t bytes_before = 0;
    uint64_t bytes_after = 0;
  };

  virtual ~Block() = default;

  // Fills the whole buffer or throws. Any thread may call.
  virtual void read(uint64_t offset, std::span<char> buffer) const = 0;
  // Of a part of the block. Nothing if the bytes belong to some other file.
  [[nodiscard]] virtual std::optional<Address> address(uint64_t /*offset*/, uint64_t /*length*/) const {
    return std::nullopt;
  }
  [[nodiscard]] bool is_external() const { return !address(0, 0); }
};

using BlockRef = std::shared_ptr<const Block>;

}  // namespace canny
