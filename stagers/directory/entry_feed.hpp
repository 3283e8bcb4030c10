// Makes the contents and the attributes of one inode of the workspace equal to those of an entry of the job's
// directory. It does as little as it safely can for an entry that was fed before.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "stagers/directory/file_source.hpp"
#include "stagers/directory/job_xattrs.hpp"
#include "stagers/directory/location.hpp"
#include "stagers/directory/seeded_entry.hpp"
#include "txn/tree/workspace.hpp"

namespace canny::directory {

// While the job runs, canny may miss changes, and must change nothing that the job can see. Once it has
// ended, canny must find every change, and may make an unreadable entry readable for that.
enum class JobState { running, ended };

// Says what is certainly as it was fed, for as long as a stat shows no change.
enum class Trust { nothing, attributes, everything };

struct FedEntry {
  InodeId id = no_inode;
  Attributes seen;  // The entry had these attributes when it was last fed.
  std::shared_ptr<Location> location;
  std::shared_ptr<FileSource>
      source;  // Only a regular file in scratch has this, and a seeded one only once it has changed.
  std::unique_ptr<SeededEntry> seeded;  // Only the copy of an old entry has this.
  Trust trust = Trust::nothing;
  bool is_compared = false;  // The file's bytes were compared when it got these attributes.

  // Returns true for a copy of which the workspace may still need the original. SeededFeed handles those.
  [[nodiscard]] bool stands_for_original() const { return seeded && !source; }
};

// The functions throw IoError if the entry cannot be read, or the workspace refuses it. A later update() then
// does what is missing. If create() throws, the entry exists only if it has an id.
class EntryFeed {
 public:
  EntryFeed(Workspace& workspace, const Location& root, const JobXattrs& xattrs);

  // Adds the entry to the workspace. The caller has set its location. A file of the shared directory stays
  // empty, because SeededFeed copies those.
  void create(FedEntry& entry, InodeId directory, const std::string& name, const Attributes& found,
              JobState job);
  void update(FedEntry& entry, const Attributes& found, JobState job);

  // Returns true if only the bytes of this file were in doubt, and they are as they were fed. It changes
  // nothing, so several threads may call it at once. The job must have ended.
  [[nodiscard]] static bool confirms_bytes(const FedEntry& entry, const Attributes& found);

  [[nodiscard]] static std::string link_text(const Location& location);
  // Returns true if a stat shows no change.
  [[nodiscard]] static bool is_unchanged(const Attributes& before, const Attributes& now);

 private:
  // This is all that canny reads about an entry before it changes the workspace.
  struct Reading {
    Attributes attributes;
    Xattrs xattrs;
    FileSource::Changes changes;
    Trust trust = Trust::nothing;
    bool is_compared = true;
  };

  [[nodiscard]] Reading read(const FedEntry& entry, const Attributes& found, JobState job) const;
  void apply(FedEntry& entry, Reading reading, JobState job, std::optional<OpenFile> output);

  Workspace& workspace_;
  const JobXattrs& xattrs_;
  const bool notes_mapped_writes_;
};

}  // namespace canny::directory
