// An archive of any format as a series of members.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "stagers/extract/encoding.hpp"
#include "stagers/extract/input.hpp"
#include "stagers/extract/libarchive.hpp"
#include "txn/base/attributes.hpp"

namespace canny {

// Whose habits a member's extraction follows.
enum class Convention {
  tar,       // modes and owners for root, the umask for others
  zip,       // the stored mode, but no set-id bits
  modeless,  // always the umask
};

struct Member {
  std::string name;
  std::string hard_link;  // the member that this is another name of, or empty
  std::string link_text;
  uint32_t mode = 0;  // type and permissions
  uint64_t device = 0;
  std::optional<uint64_t> size;  // holes included
  bool is_sparse = false;
  bool is_encrypted = false;
  std::optional<Timestamp> modified;
  Convention convention = Convention::tar;
  uint32_t uid = 0;
  uint32_t gid = 0;
  std::string user;
  std::string group;
};

// All calls throw BadArchive for what is damaged or unsupported.
class Reader : Immovable {
 public:
  // Names that are not marked as Unicode are read in the encoding, if there is one.
  static std::unique_ptr<Reader> open(Input& input, const Encoding* encoding, const Path& scratch);
  virtual ~Reader() = default;

  // Nothing once the archive has ended as it should.
  virtual std::optional<Member> next_member() = 0;
  // Of the latest member. Valid until the next call.
  virtual std::optional<DataBlock> next_block() = 0;
  // If it is known beforehand.
  [[nodiscard]] virtual std::optional<uint64_t> member_count() const { return std::nullopt; }

 protected:
  Reader() = default;
};

// For the readers of each format.
Member member_from(archive_entry* entry);
std::string decoded(const std::string& name, const Encoding& encoding);

}  // namespace canny
