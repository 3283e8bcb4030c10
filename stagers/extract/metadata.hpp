#pragma once

#include <map>
#include <optional>
#include <string>

#include "stagers/common/placer.hpp"
#include "stagers/extract/extract.hpp"
#include "stagers/extract/reader.hpp"

namespace canny {

// Decides the mode, owner and time that a member gets.
class MetadataRules {
 public:
  explicit MetadataRules(const ExtractOptions& options) : options_(options) {}

  NewEntry entry_for(const Member& member);

 private:
  using Ids = std::map<std::string, std::optional<uint32_t>>;

  [[nodiscard]] bool keeps_mode(const Member& member) const;

  const ExtractOptions& options_;
  bool is_root_ = ::geteuid() == 0;
  Ids users_;
  Ids groups_;
};

}  // namespace canny
