#include "txn/commit/strangers.hpp"

#include "txn/base/names.hpp"
#include "txn/commit/lock.hpp"
#include "txn/work/retry.hpp"
#include "txn/work/tree_walk.hpp"

namespace canny {
namespace {

// One whose target lies inside a directory moves with it unharmed. So a move is worth a search only if there
// is another at this target or above.
bool has_neighbours(Site& site, std::string_view transaction) {
  std::vector<Ancestor> places = ancestors_of(site);
  places.push_back({site.shared_root(), site.target().path});
  for (const Ancestor& place : places) {
    const auto names = fresh_listing(*place.directory, place.directory->inode().stat(), SIZE_MAX);
    for (const std::string& name : names.value_or(std::vector<std::string>{})) {
      if (transaction_of(name).value_or(transaction) != transaction) return true;
    }
  }
  return false;
}

}  // namespace

std::set<EntryIndex> find_strangers(Site& site, std::string_view transaction, const Plan& plan,
                                    Layout& layout) {
  std::optional<bool> searches_moves;
  std::vector<TreeTop> tops;
  std::vector<EntryIndex> indices;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    const Entry& entry = plan.entries[index];
    if (!entry.is_directory()) continue;
    const bool is_moved = entry.action == Action::move;
    if (is_moved && !searches_moves)
      persist(site.target(), [&] { searches_moves = has_neighbours(site, transaction); });
    const bool is_unseen =
        entry.unseen && (entry.action == Action::remove || !plan.entries[entry.from.directory].unseen);
    if (is_moved ? !*searches_moves : !is_unseen || entry.action == Action::keep) continue;
    const EntryIndex parent = entry.from.directory;
    tops.push_back({[&layout, parent] { return layout.find(parent); }, parent, entry.from.name, S_IFDIR});
    indices.push_back(index);
  }
  std::set<EntryIndex> found;
  const auto is_strange = [&](const std::string& name) {
    return is_hidden(name) && transaction_of(name) != transaction;
  };
  for (const TreeFinding& finding : search_trees(site, tops, is_strange)) found.insert(indices[finding.top]);
  return found;
}

}  // namespace canny
