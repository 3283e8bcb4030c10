// Gives the workspace's old entries the changes that the job has made to their copies.
//
// The workspace cannot take back a change to an old entry's bytes or attributes. So this class feeds those
// only in the last survey or for a checkpoint, except that a file that is certain to be replaced begins to
// ship at once. Names are the mirror's work, and it feeds renames and links while the job runs.
#pragma once

#include <string>

#include "stagers/directory/entry_feed.hpp"

namespace canny::directory {

class SeededFeed {
 public:
  // `trusts_times` says that a copy is unchanged if a stat shows no change.
  SeededFeed(Workspace& workspace, EntryFeed& entry_feed, const JobXattrs& xattrs, bool trusts_times)
      : workspace_(workspace), entry_feed_(entry_feed), xattrs_(xattrs), trusts_times_(trusts_times) {}

  // These two are for a running job. The first returns false if `found` has only the copy's inode number.
  [[nodiscard]] static bool is_same_inode(const FedEntry& entry, const Location& where,
                                          const Attributes& found);
  void note_found(FedEntry& entry, const Attributes& found, JobState job);

  // The workspace must get the entry as a new one, unless the result is `same_entry`.
  enum class Identity {
    same_entry,
    other_entry,  // The job has made a new entry, which has only got the copy's inode number.
    replacement,  // The job has rewritten the copy, and the commit renames it over its original.
  };
  // Compares the copy with what was seeded, after the job has ended. `found` has this name in `parent`.
  // Several threads may call this, each for another entry.
  [[nodiscard]] Identity examine(FedEntry& entry, const Directory& parent, const std::string& name,
                                 const Attributes& found, const ForEach& for_each) const;

  // Call this before the workspace adds or removes an entry of the directory. The job may have made the
  // directory writable only for that moment.
  void prepare_directory(FedEntry& directory);

  // Feeds what examine() has found. Call this when the workspace has all names.
  void finish(FedEntry& entry);

  // These two are for a checkpoint of the shared directory. The first makes finish() copy a new file, which
  // is still empty in the workspace.
  void expect_bytes(FedEntry& entry, const Attributes& found);
  // Makes a finished entry count as seeded now.
  void restart(FedEntry& entry, bool is_in_writable_directory);

 private:
  void begin_rewrite(FedEntry& entry, const Attributes& found);
  void feed_bytes(FedEntry& entry, uint64_t start);
  void copy_bytes(FedEntry& entry, uint64_t start, const File& file, const OpenFile& output);
  [[nodiscard]] std::unique_ptr<SeededEntry> describe_new(const FedEntry& entry, const Attributes& found);

  Workspace& workspace_;
  EntryFeed& entry_feed_;
  const JobXattrs& xattrs_;
  const bool trusts_times_;
};

}  // namespace canny::directory
