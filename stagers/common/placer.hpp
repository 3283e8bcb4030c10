// Puts entries into a tree that may hold some already: what `extract` and `cp` have in common.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stagers/common/sink.hpp"

namespace canny {

// An entry as it should end up.
struct NewEntry {
  uint32_t mode = 0;              // type and permissions
  std::optional<uint32_t> umask;  // none for exactly that mode, whatever the default ACL
  uint64_t device = 0;
  std::string link_text;
  AttributeChange attributes;  // but for the permissions
};

// A name in a directory, and what has it now.
struct Place {
  InodeId directory = no_inode;
  std::string_view name;
  std::optional<InodeInfo> occupant;

  [[nodiscard]] bool has_directory() const { return occupant && occupant->attributes.is_directory(); }
};

// A directory merges with a directory. Anything else takes the occupant's place as a new inode, which fails
// if that is a directory with entries. Only attributes that differ from those of a fresh entry are set.
class Placer {
 public:
  using Fill = std::function<void(const NewFile&)>;

  // The umask is for directories that no entry describes.
  Placer(Sink& sink, uint32_t umask) : sink_(sink), umask_(umask) {}

  [[nodiscard]] Sink& sink() const { return sink_; }
  [[nodiscard]] Place find(InodeId directory, std::string_view name) const;
  [[nodiscard]] std::string path_of(const Place& place) const;

  // As `mkdir -p` from the target.
  InodeId make_path(const std::vector<std::string>& names);
  // Makes it if the place is free.
  InodeId implied_directory(const Place& place);

  InodeId directory(const Place& place, const NewEntry& entry);
  // Gives a directory the entry's attributes, unless it is another user's.
  void describe(const InodeInfo& directory, const NewEntry& entry);
  // Lets its owner add to a read-only directory until finish().
  void unlock(const InodeInfo& directory);

  InodeId file(const Place& place, const NewEntry& entry, const Fill& fill);
  // New contents for a file, under all its names.
  void refill(InodeId id, const NewEntry& entry, const Fill& fill);
  // A symlink, FIFO, socket or device.
  InodeId special(const Place& place, const NewEntry& entry);
  void link(const Place& place, InodeId id);

  // Sets the directories' attributes, which adding entries would have disturbed.
  void finish();

 private:
  void vacate(const Place& place);
  void complete(const NewFile& file, const NewEntry& entry, const Fill& fill);

  Sink& sink_;
  uint32_t umask_;
  uint32_t user_ = ::geteuid();
  std::map<InodeId, AttributeChange> postponed_;
};

}  // namespace canny
