// The interface that presents an archive of any format as a sequence of members.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "stagers/extract/archive_input.hpp"
#include "stagers/extract/encoding.hpp"
#include "stagers/extract/libarchive.hpp"
#include "txn/base/attributes.hpp"

namespace canny {

// Says which program's rules decide the mode and owner of a member, unless options override them.
enum class ModeAndOwnerRules {
  tar,       // Root gets the stored modes and owners. For other users, the umask applies.
  zip,       // The stored mode applies, without its set-id bits.
  modeless,  // The umask always applies.
};

struct ArchiveMember {
  std::string name;
  std::string hard_link;  // If the member is a hard link, this is the name of the member that it links to.
  std::string link_text;
  uint32_t mode = 0;  // The file type and the permissions.
  uint64_t device = 0;
  std::optional<uint64_t> size;  // The size includes holes.
  bool is_sparse = false;
  bool is_encrypted = false;
  std::optional<Timestamp> modified;
  ModeAndOwnerRules convention = ModeAndOwnerRules::tar;
  uint32_t uid = 0;
  uint32_t gid = 0;
  std::string user;
  std::string group;
};

// Every function throws BadArchive if the archive is damaged or unsupported.
class ArchiveReader : Immovable {
 public:
  // Detects the format and returns a reader for it. If `encoding` is not null, it applies to all names that
  // the archive does not mark as Unicode.
  static std::unique_ptr<ArchiveReader> open(ArchiveInput& input, const Encoding* encoding,
                                             const Path& scratch);
  virtual ~ArchiveReader() = default;

  // Returns the next member, or nullopt if the archive has ended correctly.
  virtual std::optional<ArchiveMember> next_member() = 0;
  // Returns the next block of the current member, or nullopt at its end. The bytes stay valid until the next
  // call.
  virtual std::optional<DataBlock> next_block() = 0;
  // Returns the number of members, if the format gives it in advance.
  [[nodiscard]] virtual std::optional<uint64_t> member_count() const { return std::nullopt; }

 protected:
  ArchiveReader() = default;
};

// Converts a libarchive header. The readers of all formats use this function and the next.
ArchiveMember member_from(archive_entry* entry);
// Returns the name in UTF-8. Throws BadArchive if the name is not valid in the encoding.
std::string decoded(const std::string& name, const Encoding& encoding);

}  // namespace canny
