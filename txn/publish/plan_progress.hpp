// Tracks where each entry of a plan is on the target at this moment, and opens the plan's directories there.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/base/basics.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/plan.hpp"
#include "txn/format/state.hpp"
#include "txn/publish/uncached_reads.hpp"
#include "txn/storage/directory_cache.hpp"

namespace canny {

// Any thread may use this class, as long as no directory is moved while another thread works below it. But
// probe() and allocate_positions() must not run at the same time as other calls.
class PlanProgress : Immovable {
 public:
  // An entry is at one of its three locations. It is `lost` if something has deleted it.
  enum class Position : uint8_t { from, slot, to, lost };

  // At first, each entry is where it is before the commit. The caller may still add entries to the plan.
  PlanProgress(OpenTarget& target, const Plan& plan)
      : target_(target), plan_(plan), cache_(0, target.root_ref()) {}

  // Finds out from the target which renames of the state's phase have happened. Within one phase, the
  // existence of an entry's slot shows whether the entry has been renamed.
  void probe(ManifestState state);

  // Returns those of `entries` for which the target has nothing at the given location.
  [[nodiscard]] std::vector<EntryIndex> missing_at(EntryLocation PlanEntry::*location,
                                                   const std::vector<EntryIndex>& entries);
  // Call this for an entry whose slot is gone and whose new name exists. Returns false if that name still
  // refers to the old file, or refers to a different directory.
  [[nodiscard]] bool is_attached(EntryIndex index);
  // Returns the old entry whose name this entry takes, or 0 if there is none.
  [[nodiscard]] EntryIndex displaced_by(EntryIndex index);
  // Returns a Problem with this reason for each wanted entry that is at Position::lost.
  [[nodiscard]] std::vector<Problem> lost_entries(const std::function<bool(const PlanEntry&)>& is_wanted,
                                                  const std::string& reason) const;

  [[nodiscard]] Position position(EntryIndex index) const;
  void set_position(EntryIndex index, Position position) { positions_[index] = position; }
  // Call this or probe() before the first call of set_position().
  void allocate_positions() { positions_.resize(plan_.entries.size()); }
  // Returns the location that belongs to the entry's current position.
  [[nodiscard]] const EntryLocation& location(EntryIndex index) const;

  // These open a directory at its current location. If it is missing, find() returns null, and open() throws
  // an IoError.
  [[nodiscard]] DirectoryRef find(EntryIndex directory);
  [[nodiscard]] DirectoryRef open(EntryIndex directory);

 private:
  void find_lost_new_versions();
  void find_lost_old_versions();
  bool holds_sample_names(const PlanEntry& directory);
  std::optional<uint64_t> inode_number_of_replaced(const PlanEntry& old);

  void expire_stale_names();
  void probe_directories(Position without_slot);

  OpenTarget& target_;
  const Plan& plan_;
  DirectoryCache cache_;
  std::vector<std::optional<Position>> positions_;
  std::once_flag old_names_indexed_;
  std::map<EntryLocation, EntryIndex> by_old_name_;
};

}  // namespace canny
