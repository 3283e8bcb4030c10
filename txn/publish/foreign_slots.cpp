#include "txn/publish/foreign_slots.hpp"

#include "txn/base/names.hpp"
#include "txn/exec/retry.hpp"
#include "txn/exec/tree_walk.hpp"
#include "txn/publish/lock.hpp"

namespace canny {
namespace {

// One whose target lies inside a directory moves with it unharmed. So a move is worth a search only if there
// is another at this target or above.
bool has_neighbours(OpenTarget& target, std::string_view transaction) {
  std::vector<Ancestor> places = ancestors_of(target);
  places.push_back({target.shared_root(), target.options().path});
  for (const Ancestor& place : places) {
    const auto names = fresh_listing(*place.directory, place.directory->metadata().stat(), SIZE_MAX);
    for (const std::string& name : names.value_or(std::vector<std::string>{})) {
      if (transaction_of(name).value_or(transaction) != transaction) return true;
    }
  }
  return false;
}

}  // namespace

std::set<EntryIndex> find_foreign_slots(OpenTarget& target, std::string_view transaction, const Plan& plan,
                                        PlanProgress& progress) {
  std::optional<bool> searches_moves;
  std::vector<WalkRoot> tops;
  std::vector<EntryIndex> indices;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    const Entry& entry = plan.entries[index];
    if (!entry.is_directory()) continue;
    const bool is_moved = entry.action == Action::move;
    if (is_moved && !searches_moves)
      retry_transient(target.options(), [&] { searches_moves = has_neighbours(target, transaction); });
    const bool is_unseen =
        entry.unseen && (entry.action == Action::remove || !plan.entries[entry.from.directory].unseen);
    if (is_moved ? !*searches_moves : !is_unseen || entry.action == Action::keep) continue;
    const EntryIndex parent = entry.from.directory;
    tops.push_back({[&progress, parent] { return progress.find(parent); }, parent, entry.from.name, S_IFDIR});
    indices.push_back(index);
  }
  std::set<EntryIndex> found;
  const auto is_strange = [&](const std::string& name) {
    return is_hidden(name) && transaction_of(name) != transaction;
  };
  for (const WalkResult& finding : search_trees(target, tops, is_strange)) found.insert(indices[finding.top]);
  return found;
}

}  // namespace canny
