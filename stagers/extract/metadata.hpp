// Decides which mode, owner and modification time an extracted member gets, following tar and unzip.
#pragma once

#include <unistd.h>

#include <map>
#include <optional>
#include <string>

#include "stagers/common/tree_builder.hpp"
#include "stagers/extract/archive_reader.hpp"
#include "stagers/extract/extract.hpp"

namespace canny {

// Applies the options of one command, and caches the ids of user and group names.
class MetadataRules {
 public:
  explicit MetadataRules(const ExtractOptions& options) : options_(options) {}

  EntrySpec entry_for(const ArchiveMember& member);

 private:
  using Ids = std::map<std::string, std::optional<uint32_t>>;

  [[nodiscard]] bool keeps_mode(const ArchiveMember& member) const;

  const ExtractOptions& options_;
  bool is_root_ = ::geteuid() == 0;
  Ids users_;
  Ids groups_;
};

}  // namespace canny
