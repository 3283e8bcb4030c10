// The mirror remembers which entry of the job's directory is which inode of the workspace, and keeps the
// workspace's names equal to those that a survey reports.
//
// It recognises a moved entry by its inode number, so that the entry need not ship again. That number may
// have been reused. This does no harm, because EntryFeed compares the contents of each entry that has
// changed. A seeded entry is different, since its original may have other names or another owner. So the
// mirror makes sure that it is the same inode, and removes its last name only when the job has ended.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "stagers/directory/entry_feed.hpp"
#include "stagers/directory/location.hpp"
#include "stagers/directory/seeded_feed.hpp"
#include "txn/shared/directory_survey.hpp"
#include "txn/tree/workspace.hpp"

namespace canny::directory {

struct MirrorEntry : FedEntry {
  struct Name {
    MirrorEntry* directory = nullptr;
    std::string text;
  };
  struct Child {
    MirrorEntry* entry = nullptr;
    uint64_t seen_in = 0;            // This is the last pass that found the name.
    uint64_t missing_since = 0;      // This is the first pass that did not find it since, or 0.
    std::list<Name>::iterator name;  // This points into the entry's `names`.
  };

  std::list<Name> names;
  std::map<std::string, Child> children;
  std::vector<std::string> logs;  // The target has logs of these names here, which the job does not see.
  uint64_t placed_in = 0;         // This is the last pass that found the entry under any name.
};

// One thread at a time may use a mirror. A *pass* is one survey, or one batch of hints. If a function throws
// IoError, the mirror still agrees with the workspace.
class Mirror : Immovable {
 public:
  // `root` is the location of the job's directory, and `attributes` are its attributes.
  Mirror(Workspace& workspace, std::shared_ptr<Location> root, const Attributes& attributes);

  [[nodiscard]] MirrorEntry& root() { return entries_.at(root_inode); }
  [[nodiscard]] JobXattrs& xattrs() { return xattrs_; }
  // Returns null if no entry has this key.
  [[nodiscard]] MirrorEntry* find(InodeKey key) const;
  [[nodiscard]] const std::unordered_map<InodeId, MirrorEntry>& entries() const { return entries_; }
  // Returns the path of some copy that has lost a name, other than by a rename, or nothing if there is none.
  [[nodiscard]] const std::optional<std::string>& removed_copy() const { return removed_copy_; }

  // Records a name of a copy. Only the first name has `seeded`. The job must not have started.
  MirrorEntry& add_seeded(MirrorEntry& directory, const std::string& text, InodeId id, const Attributes& copy,
                          std::unique_ptr<SeededEntry> seeded);
  // If the job has removed a seeded directory and made a new one at its path, this lets the new one stand for
  // the original. It does so only at these paths, which must include their ancestors. Call it before
  // examine_seeded().
  void keep_directories(DirectorySurvey& survey, const std::set<std::string>& paths);
  // Compares the seeded entries among those of the last survey with what was seeded. Call this before they
  // are placed. Afterwards find() no longer returns those that the workspace must get as new entries.
  void examine_seeded(DirectorySurvey& survey, const ForEach& for_each);
  // Feeds the changes to seeded entries, and the times of directories. Call this after the last pass.
  void finish();
  // Call this after finish(), if the job goes on. Each entry then counts as a seeded copy of what the
  // workspace has.
  void restart();

  void begin_pass(JobState job);
  // Records that the name has an entry with these attributes, and feeds all that is new about it.
  MirrorEntry& place(MirrorEntry& directory, const std::string& text, const Attributes& found);
  // Makes the name free in the workspace, for an entry that the mirror need not know.
  void free_name(MirrorEntry& directory, const std::string& text);
  // Records that the directory lacks this name.
  void mark_missing(MirrorEntry& directory, const std::string& name);
  // Does the same for each name in the directory that this pass has not placed.
  void mark_unseen_missing(MirrorEntry& directory);
  // Removes the missing names. While the job runs, a name stays for a few passes, because the hint that says
  // where its entry has moved may still be on its way.
  void end_pass();

 private:
  using Name = MirrorEntry::Name;

  [[nodiscard]] bool can_stand_for(const MirrorEntry& known, const Name& name, const Attributes& found);
  MirrorEntry& create(const Name& name, const Attributes& found);
  [[nodiscard]] bool try_to_add_name(MirrorEntry& entry, const Name& name, const Attributes& found);
  void add_name(MirrorEntry& entry, const Name& name, const Attributes& found);
  void set_aside(const Name& name);
  void rename(const Name& from, const Name& to);
  void remove(const Name& top);
  void attach(MirrorEntry& entry, const Name& name);
  static MirrorEntry& detach(const Name& name);

  Workspace& workspace_;
  JobXattrs xattrs_;
  EntryFeed feed_;
  SeededFeed seeded_feed_;
  const std::string aside_id_;
  uint64_t aside_count_ = 0;
  std::optional<std::string> removed_copy_;
  uint64_t pass_ = 0;
  JobState job_ = JobState::running;
  std::unordered_map<InodeId, MirrorEntry> entries_;
  std::unordered_map<InodeKey, MirrorEntry*, InodeKey::Hash> by_key_;
  std::vector<std::pair<InodeId, std::string>> missing_;  // Each pair is a directory and a name.
};

}  // namespace canny::directory
