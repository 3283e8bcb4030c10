// Finds out what the job's directory must be seeded with, and refuses a target that cannot be copied in. It
// looks through the workspace, so the commit later compares the target with the versions that the job got.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "stagers/directory/seed_options.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/tree/workspace.hpp"

namespace canny::directory {

struct ListedEntry {
  size_t parent = 0;  // This is an index into SeedListing::entries.
  std::string name;
  std::string path;
  bool is_log = false;  // The entry is not copied. The job sees it only if it is a direct file.
  InodeId id = no_inode;
  Attributes attributes;
  uint32_t access = 0;  // These are the rwx bits that this user has on a copied entry.
};

struct SeedListing {
  // The first entry is the target itself. Each level of the tree comes after the one above it.
  std::vector<ListedEntry> entries;
  // Level N of the tree ends before the index level_ends[N]. Level 0 is the target itself.
  std::vector<size_t> level_ends;
  uint64_t bytes = 0;  // A file with several names counts once.

  // Returns true if the job's directory stays empty.
  [[nodiscard]] bool is_empty() const;
  // Returns the oldest mtime among the entries to copy.
  [[nodiscard]] Timestamp oldest_mtime() const;
};

// Throws SeedRefusal or Cancelled. `space` is the number of bytes that the copies may use.
SeedListing list_seed(Workspace& workspace, OpenTarget& target, const SeedOptions& options, uint64_t space);

// `problem` ends a sentence that begins with the path.
SeedRefusal entry_refusal(const ListedEntry& entry, const std::string& problem);
// Returns a refusal that names the largest entries.
SeedRefusal size_refusal(const SeedListing& listing, SeedRefusal::Cause cause, uint64_t limit);

// Returns the error for an entry that somebody has shortened, replaced or removed since it was listed.
Error changed_meanwhile(const ListedEntry& entry);

}  // namespace canny::directory
