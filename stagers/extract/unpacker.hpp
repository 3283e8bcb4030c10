#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stagers/common/placer.hpp"
#include "stagers/extract/extract.hpp"
#include "stagers/extract/metadata.hpp"
#include "stagers/extract/reader.hpp"
#include "stagers/extract/resolver.hpp"
#include "stagers/extract/selection.hpp"

namespace canny {

// Turns members into entries below the destination, within the limits. Throws BadArchive for one it refuses.
class Unpacker : Immovable {
 public:
  Unpacker(const ExtractOptions& options, Sink& sink, const std::vector<std::string>& destination);

  // Refuses at once an archive with too many members.
  void expect(uint64_t members) const;
  // The member is the reader's latest.
  void unpack(const Member& member, Reader& reader, const Input& input);
  void finish();

 private:
  using Names = std::vector<std::string_view>;

  std::optional<Names> names_for(std::string_view path);
  void put(const Member& member, const Names& names, const Placer::Fill& fill);
  void put_directory(const Member& member, const Names& names, const Place& place);
  void put_link(const Member& member, const Place& place, const Placer::Fill& fill);
  std::optional<InodeInfo> original_of(const Member& link);
  void copy_contents(const Member& member, Reader& reader, const Input& input, const NewFile& file);
  void check_entries(uint64_t more) const;
  void check_bytes(uint64_t more) const;
  void count_entry();

  const ExtractOptions& options_;
  Placer placer_;
  InodeId destination_;
  Resolver resolver_;
  Selection selection_;
  MetadataRules rules_;
  uint64_t entries_ = 0;
  uint64_t bytes_ = 0;
  bool has_met_absolute_name_ = false;
};

}  // namespace canny
