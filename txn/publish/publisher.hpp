// The phases of a commit, and of its undoing. Each does only the steps that the layout says are still to do,
// so after a survey it is safe to repeat, and on return all of its steps are synced.
#pragma once

#include <mutex>
#include <set>

#include "txn/format/manifest.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {

class Publisher {
 public:
  Publisher(OpenTarget& target, Manifest& manifest, const Plan& plan, PlanProgress& progress);

  // False if nothing old is touched before the first new entry appears.
  [[nodiscard]] bool needs_detaching() const;

  // Patches, makes links in their slots, and takes what is moved or removed to its slot.
  void detach();
  // Sets attributes, and gives each slot its name. Throws DataLoss if something has deleted one.
  void attach();
  // Where something has deleted an old version, these two leave the new one, and unrestored() names it.
  void unattach();
  void undetach();

  [[nodiscard]] std::vector<Problem> copies() const;
  [[nodiscard]] std::vector<Problem> unrestored() const;

 private:
  using Indices = std::vector<EntryIndex>;
  using Waves = std::map<uint32_t, Indices>;
  using Step = void (Publisher::*)(EntryIndex);

  [[nodiscard]] Indices select(const std::function<bool(const Entry&)>& is_wanted) const;
  [[nodiscard]] bool patches_last(EntryIndex index) const;
  void run_one(EntryIndex index, const std::function<void(EntryIndex)>& step) const;
  void run_in_parallel(const Indices& indices, const std::function<void(EntryIndex)>& step);
  void run_by_directory(const Indices& indices, EntryLocation Entry::*location, Step step);
  void run_in_order(const Indices& indices, Step step);
  void sync_directories_of(const Indices& indices);

  void make_link(EntryIndex index);
  void detach_one(EntryIndex index);
  void undetach_one(EntryIndex index);
  void attach_one(EntryIndex index);
  void unattach_one(EntryIndex index);
  Directory::Renamed rename(const EntryLocation& from, const EntryLocation& to);
  void set_attributes(EntryIndex index);
  void restore_attributes(EntryIndex index);

  OpenTarget& target_;
  Manifest& manifest_;
  const Plan& plan_;
  PlanProgress& progress_;

  Waves departures_;       // by how many directories above them depart
  Waves directory_moves_;  // by how many above their new place are moved
  Waves arrivals_;         // the others, by how many above them are added
  EntryIndex last_ = 0;    // the step that makes the file closed last appear; it is in no wave

  mutable std::mutex mutex_;
  std::set<EntryIndex> copied_;
  std::set<EntryIndex> unrestored_;
};

// Gives an entry these attributes where it is now, and syncs them.
void apply_durably(PlanProgress& progress, const Plan& plan, EntryIndex index, const AttributeChange& change);

}  // namespace canny
