// The checksum of a file whose bytes ship in order.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "txn/checksum/sha256.hpp"

namespace canny {

// It covers the file from its start. The kernel writes whole pages, so an append may repeat the start of the
// last page. The checksum can therefore go back to there. The class does no locking of its own.
class RunningChecksum {
 public:
  // Prepares for changes at and after `offset`. Returns false if they would be too far back.
  [[nodiscard]] bool rewind_to(uint64_t offset);
  // `offset` must not be below length(). A gap before it is a hole.
  void add(uint64_t offset, std::string_view bytes);

  [[nodiscard]] uint64_t length() const { return sum_.length(); }
  [[nodiscard]] std::string digest() const { return sum_.digest(); }

 private:
  Sha256 sum_;
  std::optional<Sha256> before_last_page_;
};

}  // namespace canny
