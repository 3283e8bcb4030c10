// Where a plan's entries are on the target at this moment.
#pragma once

#include "txn/manifest/plan.hpp"
#include "txn/manifest/state.hpp"
#include "txn/work/site.hpp"

namespace canny {

// Any thread may call, as long as no directory is moved while another thread looks below it.
class Layout : Immovable {
 public:
  enum class Position : uint8_t { from, slot, to };

  // As before the first step. The plan may still grow.
  Layout(Site& site, const Plan& plan) : site_(site), plan_(plan), cache_(0, site.shared_root()) {}

  // Finds out which steps of the state's phase have happened. Within a phase, a slot's existence tells.
  void survey(State state);

  [[nodiscard]] Position position(EntryIndex index) const;
  void place(EntryIndex index, Position position) { positions_[index] = position; }
  // Must come before the first place().
  void settle() { positions_.resize(plan_.entries.size()); }
  [[nodiscard]] const Spot& spot(EntryIndex index) const;

  // Null if it is missing.
  [[nodiscard]] SharedDirectory find(EntryIndex directory);
  [[nodiscard]] SharedDirectory open(EntryIndex directory);

 private:
  void survey_files(const std::map<EntryIndex, std::vector<EntryIndex>>& files, Position without_slot);
  void forget_vacated_names();
  void survey_directories(Position without_slot);

  Site& site_;
  const Plan& plan_;
  DirectoryCache cache_;
  std::vector<std::optional<Position>> positions_;
};

// A directory's names as the server has them now, if it may be read and is not vast beside `wanted` names.
std::optional<std::vector<std::string>> fresh_listing(const Directory& directory, const Attributes& fresh,
                                                      size_t wanted);

}  // namespace canny
