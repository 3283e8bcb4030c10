// Checks the members of archives, and turns them into entries below the destination.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stagers/common/tree_builder.hpp"
#include "stagers/extract/archive_reader.hpp"
#include "stagers/extract/extract.hpp"
#include "stagers/extract/member_filter.hpp"
#include "stagers/extract/metadata.hpp"
#include "stagers/extract/path_resolver.hpp"

namespace canny {

// One Unpacker serves all archives of a command, and enforces the ExtractLimits. It throws BadArchive if it
// refuses a member.
class Unpacker : Immovable {
 public:
  Unpacker(const ExtractOptions& options, EntrySink& sink, const std::vector<std::string>& destination);

  // Refuses an archive with too many members before any of them is unpacked. It does nothing if patterns
  // select the members.
  void check_member_count(uint64_t members) const;
  // Unpacks the member, unless the patterns leave it out. It must be the reader's current member.
  void unpack(const ArchiveMember& member, ArchiveReader& reader, const ArchiveInput& input);
  // Sets the attributes of the directories. Throws if a --member pattern has matched nothing.
  void finish();

 private:
  using Names = std::vector<std::string_view>;

  std::optional<Names> names_for(std::string_view path);
  void add_member(const ArchiveMember& member, const Names& names,
                  const TreeBuilder::ContentWriter& write_contents);
  void add_directory(const ArchiveMember& member, const Names& names, const TreeLocation& location);
  void add_hard_link(const ArchiveMember& member, const TreeLocation& location,
                     const TreeBuilder::ContentWriter& write_contents);
  // Returns the entry that a hard link member refers to, if it exists in the destination.
  std::optional<InodeInfo> find_linked_file(const ArchiveMember& link);
  void copy_contents(const ArchiveMember& member, ArchiveReader& reader, const ArchiveInput& input,
                     const NewFile& file);
  void check_entries(uint64_t more) const;
  void check_bytes(uint64_t more) const;
  void count_entry();

  const ExtractOptions& options_;
  TreeBuilder builder_;
  InodeId destination_;
  PathResolver resolver_;
  MemberFilter filter_;
  MetadataRules rules_;
  uint64_t entries_ = 0;
  uint64_t bytes_ = 0;
  bool has_reported_absolute_name_ = false;
};

}  // namespace canny
