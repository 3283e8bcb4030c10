// The files in the directory that a commit with --keep-old leaves. doc/manifest.md describes them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/format/plan.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// This entry is the old version that the plan's entry `index` has replaced or removed.
std::string old_version_name(EntryIndex index);
// This file has the bytes that the patch of the entry `index` has destroyed, at their offsets.
std::string undo_data_name(EntryIndex index);

// This file holds a Published.
inline const std::string published_name = "published";
// This file lists the paths of the old versions that could not be moved to the directory.
inline const std::string in_place_name = "in-place";
// This file holds the size of all that is kept, once a command has added it up.
inline const std::string kept_size_name = "size";
// The directory has this mode bit once an undo has begun to change the target. That changes the ctimes of
// files that this transaction has published, even if it is the undo of another transaction, or does not
// finish.
constexpr uint32_t undo_begun_bit = S_ISVTX;

struct PublishedEntry {
  uint64_t parent = 0;  // This is an index into Published::entries.
  std::string name;
  Attributes attributes;
  // Another program may have changed or made the entry before it was recorded.
  bool is_doubtful = false;
};

// Describes what a commit has left under each name that it touched, and everything in its new trees.
struct Published {
  std::vector<PublishedEntry> entries;  // The first is the target, and each comes after its parent.
  // Every command changes the target's own mtime. So this hash shows whether its visible names have changed.
  uint64_t names_in_target = 0;
};

uint64_t hash_of_visible_names(const std::vector<DirectoryItem>& items);

// The decode functions throw an Error with ErrorKind::bad_data if the bytes are damaged.
std::string encode_published(const Published& published);
Published decode_published(std::string_view bytes);
std::string encode_paths(const std::vector<std::string>& paths);
std::vector<std::string> decode_paths(std::string_view bytes);

}  // namespace canny
