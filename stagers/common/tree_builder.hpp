// Adds entries to a tree that may already have some of their names. `canny extract` and `canny cp` share
// these rules for merging directories, replacing files and setting attributes.
#pragma once

#include <unistd.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stagers/common/entry_sink.hpp"

namespace canny {

// Describes an entry as it should be after the commit.
struct EntrySpec {
  uint32_t mode = 0;  // The file type and the permissions.
  // Without a umask, the entry gets exactly `mode`, whatever the default ACL of its directory says.
  std::optional<uint32_t> umask;
  uint64_t device = 0;
  std::string link_text;
  AttributeChange attributes;  // The permissions come from `mode`, and not from this field.
};

// A name in a directory, with the inode that had this name when it was looked up.
struct TreeLocation {
  InodeId directory = no_inode;
  std::string_view name;
  std::optional<InodeInfo> existing;

  [[nodiscard]] bool has_directory() const { return existing && existing->attributes.is_directory(); }
};

// A directory that is added over a directory merges with it. In every other case the builder removes the
// existing entry and creates a new inode. That fails if the existing entry is a directory that is not empty.
//
// The builder sets only the attributes that differ from those of a newly created entry. Only one thread may
// use it.
class TreeBuilder {
 public:
  // Writes the contents of a file through the sink.
  using ContentWriter = std::function<void(const NewFile&)>;

  // The umask applies to directories that a path needs but that no EntrySpec describes.
  TreeBuilder(EntrySink& sink, uint32_t umask) : sink_(sink), umask_(umask) {}

  [[nodiscard]] EntrySink& sink() const { return sink_; }
  [[nodiscard]] TreeLocation lookup(InodeId directory, std::string_view name) const;
  // Returns the path relative to the target.
  [[nodiscard]] std::string path_of(const TreeLocation& location) const;

  // Works like `mkdir -p`, starting at the target. Returns the last directory.
  InodeId make_path(const std::vector<std::string>& names);
  // Returns the directory at the location, and creates it if the name is free. Throws ENOTDIR if something
  // else has the name.
  InodeId find_or_make_directory(const TreeLocation& location);

  InodeId add_directory(const TreeLocation& location, const EntrySpec& entry);
  // Arranges for finish() to give a directory the entry's attributes. An old directory of another user stays
  // as it is, unless this process runs as root.
  void defer_directory_attributes(const InodeInfo& directory, const EntrySpec& entry);
  // Gives the user full access to an old directory that the user owns. finish() restores its mode.
  void make_writable(const InodeInfo& directory);

  InodeId add_file(const TreeLocation& location, const EntrySpec& entry, const ContentWriter& write_contents);
  // Replaces the contents of a file but keeps its inode, so that all of its hard links show the new contents.
  void overwrite_file(InodeId id, const EntrySpec& entry, const ContentWriter& write_contents);
  // Adds a symlink, FIFO, socket or device.
  InodeId add_special_file(const TreeLocation& location, const EntrySpec& entry);
  // Adds a hard link to the inode.
  void add_link(const TreeLocation& location, InodeId id);

  // Sets the attributes of the directories. Call it last, because adding an entry changes the times of its
  // directory and needs write permission.
  void finish();

 private:
  void remove_existing(const TreeLocation& location);
  void fill_file(const NewFile& file, const EntrySpec& entry, const ContentWriter& write_contents);

  EntrySink& sink_;
  uint32_t umask_;
  uint32_t user_ = ::geteuid();
  // The changes that finish() applies to directories.
  std::map<InodeId, AttributeChange> deferred_attributes_;
};

}  // namespace canny
