// Remembers how an entry of the job's directory was seeded, and finds out what the job has done to it. The
// copy may differ from the original, for example in its owner. So it is only ever compared with its earlier
// self.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "txn/base/attributes.hpp"
#include "txn/storage/handle.hpp"

namespace canny::directory {

// Calls a task for each number below a count, perhaps in parallel.
using ForEach = std::function<void(size_t, const std::function<void(size_t)>&)>;

enum class ContentChange { none, appended, rewritten };

// This is what the last survey has found out about a copy.
struct Examination {
  ContentChange content = ContentChange::none;
  Xattrs xattrs;
};

struct SeededEntry {
  // The workspace has all changes up to the moment at which the copy had these attributes.
  Attributes attributes;
  Xattrs xattrs;

  // These describe the copy before the job started, or at the last checkpoint.
  Timestamp copied_at;  // This was its change time.
  uint64_t size = 0;
  uint64_t generation = 0;       // See generation_of().
  std::vector<uint64_t> hashes;  // A file has one for each chunk, and a symlink has one for its text.
  bool is_foreign = false;       // The original has another owner than the copy.
  bool has_foreign_group =
      false;  // The original is this user's, but has a group that the copy could not get.
  // A new file can take the original's place: it is this user's, has one name, and its directory is writable.
  bool is_replaceable = false;

  bool has_kept_bytes = false;  // A survey has found the seeded bytes unchanged while the job ran.
  bool is_edited = false;       // The workspace has new bytes of this file.
  bool is_incomplete = false;   // It may have only some of them, because a checkpoint has failed.
  bool has_new_names = false;   // The workspace has added or removed an entry of this directory.
  bool is_unlocked = false;     // The workspace has made this directory writable for that.
  std::optional<Examination> examination;

  // Returns false if the open entry is a new one, which has only taken over the copy's inode number.
  [[nodiscard]] bool is_same_inode(const File& entry, const Attributes& now) const;
  // Compares the bytes of the open copy, which now has this size.
  [[nodiscard]] ContentChange compare(const File& file, uint64_t new_size, const ForEach& for_each) const;
  // Returns the change of owner, group, mode and extended attributes that the job has made since the last
  // call. It leaves out, with a warning, what only the original's owner may do.
  AttributeChange take_change(const Attributes& now, Xattrs new_xattrs);
};

// Returns a number that tells apart inodes which have had the same inode number, or 0 if the file system
// offers none. The descriptor may have O_PATH.
uint64_t generation_of(const File& entry);

// Returns 0 for bytes that are all zero, so that a hole need not be read.
uint64_t hash_of(std::span<const char> bytes);
bool is_all_zero(std::span<const char> bytes);

uint64_t chunk_count(uint64_t size);
// Calls `task` for each chunk of a file of this size, with a buffer of the chunk's length.
void for_each_chunk(uint64_t size, const ForEach& for_each,
                    const std::function<void(uint64_t chunk, uint64_t offset, std::span<char>)>& task);

}  // namespace canny::directory
