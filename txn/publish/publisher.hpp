// The phases of a commit that change the target's visible entries, and the phases that undo them.
//
// Each phase makes only the renames that PlanProgress shows as not done yet. So a phase is safe to repeat
// after PlanProgress::probe(). When a phase returns, all of its changes are synced.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/base/attributes.hpp"
#include "txn/base/mutex.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/plan.hpp"
#include "txn/publish/plan_progress.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// One thread runs the phases, and the Publisher spreads their work over the target's workers.
class Publisher {
 public:
  Publisher(OpenTarget& target, Manifest& manifest, const Plan& plan, PlanProgress& progress);

  // Returns false if the detach phase has nothing to do.
  [[nodiscard]] bool needs_detaching() const;

  // Applies patches, creates new hard links in their slots, and takes each entry that is moved, removed or
  // replaced to its slot.
  void detach();
  // Sets attributes, and renames slots to their new names. Throws DataLoss if something has deleted a slot.
  void attach();
  // These undo attach() and detach(). If something has deleted an old version, they leave the new version in
  // place, and unrestored() reports the entry.
  void unattach();
  void undetach();

  // Returns the new hard links that were created as copies, because the target refused the link.
  [[nodiscard]] std::vector<Problem> links_made_as_copies() const;
  // Returns the entries whose old version the undo could not restore.
  [[nodiscard]] std::vector<Problem> unrestored() const;

 private:
  using Indices = std::vector<EntryIndex>;
  // The entries of one batch do not depend on each other. The key is a depth, which orders the batches.
  using Batches = std::map<uint32_t, Indices>;
  using Step = void (Publisher::*)(EntryIndex);

  [[nodiscard]] Indices select(const std::function<bool(const PlanEntry&)>& is_wanted) const;
  [[nodiscard]] bool patches_last(EntryIndex index) const;
  void run_one(EntryIndex index, const std::function<void(EntryIndex)>& step) const;
  void run_in_parallel(const Indices& indices, const std::function<void(EntryIndex)>& step);
  void run_by_directory(const Indices& indices, EntryLocation PlanEntry::*location, Step step);
  void run_in_order(const Indices& indices, Step step);
  void sync_directories_of(const Indices& indices);

  void make_link(EntryIndex index);
  void detach_one(EntryIndex index);
  void undetach_one(EntryIndex index);
  void attach_one(EntryIndex index);
  void unattach_one(EntryIndex index);
  Directory::Renamed rename(const EntryLocation& from, const EntryLocation& to);
  void set_attributes(EntryIndex index);
  void note_unrestored(const Indices& indices);
  void restore_attributes(EntryIndex index);

  OpenTarget& target_;
  Manifest& manifest_;
  const Plan& plan_;
  PlanProgress& progress_;

  // These entries leave their old names. The depth counts the directories above them that do so too.
  Batches detach_batches_;
  // These directories are moved. The depth counts the moved directories on the path to their new location.
  Batches directory_move_batches_;
  // These are all other entries that get a new name. The depth counts the added directories above them.
  Batches attach_batches_;
  // This entry's step makes the file that the job closed last appear. It is not in attach_batches_.
  EntryIndex last_ = 0;

  mutable Mutex mutex_;
  std::set<EntryIndex> copied_ GUARDED_BY(mutex_);
  std::set<EntryIndex> unrestored_ GUARDED_BY(mutex_);
};

// Sets attributes on an entry at its current location, and syncs them.
void apply_durably(PlanProgress& progress, const Plan& plan, EntryIndex index, const AttributeChange& change);

}  // namespace canny
