// Where a plan's entries are on the target at this moment.
#pragma once

#include "txn/api/report.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/plan.hpp"
#include "txn/format/state.hpp"

namespace canny {

// Any thread may call, as long as no directory is moved while another thread looks below it.
class PlanProgress : Immovable {
 public:
  enum class Position : uint8_t { from, slot, to, lost };  // `lost` means that something has deleted its slot

  // As before the first step. The plan may still grow.
  PlanProgress(OpenTarget& target, const Plan& plan)
      : target_(target), plan_(plan), cache_(0, target.shared_root()) {}

  // Finds out which steps of the state's phase have happened. Within a phase, a slot's existence tells.
  void survey(State state);

  // Those of the entries that have nothing at this spot of theirs.
  [[nodiscard]] std::vector<EntryIndex> missing_at(EntryLocation Entry::*location,
                                                   const std::vector<EntryIndex>& entries);
  // For an arrival whose slot has gone and whose new name exists: false if that is the old file, or another
  // directory.
  [[nodiscard]] bool has_arrived(EntryIndex arrival);
  // The departure whose name an arrival takes, or 0.
  [[nodiscard]] EntryIndex displaced_by(EntryIndex arrival);
  // The entries at Position::lost.
  [[nodiscard]] std::vector<Problem> losses(const std::function<bool(const Entry&)>& is_wanted,
                                            const std::string& reason) const;

  [[nodiscard]] Position position(EntryIndex index) const;
  void place(EntryIndex index, Position position) { positions_[index] = position; }
  // Must come before the first place().
  void allocate_positions() { positions_.resize(plan_.entries.size()); }
  [[nodiscard]] const EntryLocation& location(EntryIndex index) const;

  // Null if it is missing.
  [[nodiscard]] DirectoryRef find(EntryIndex directory);
  [[nodiscard]] DirectoryRef open(EntryIndex directory);

 private:
  void find_lost_arrivals();
  void find_lost_departures();
  bool holds_sample_names(const Entry& directory);
  std::optional<uint64_t> inode_of_replaced(const Entry& old);

  void forget_vacated_names();
  void survey_directories(Position without_slot);

  OpenTarget& target_;
  const Plan& plan_;
  DirectoryCache cache_;
  std::vector<std::optional<Position>> positions_;
  std::once_flag departures_indexed_;
  std::map<EntryLocation, EntryIndex> departures_;
};

// An entry's attributes as the server has them now.
std::optional<Attributes> fresh_attributes(const Directory& directory, const std::string& name);

// A directory's names as the server has them now, if it may be read and is not vast beside `wanted` names.
std::optional<std::vector<std::string>> fresh_listing(const Directory& directory, const Attributes& fresh,
                                                      size_t wanted);

}  // namespace canny
