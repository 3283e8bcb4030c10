#include "txn/publish/foreign_slots.hpp"

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "txn/base/hidden_names.hpp"
#include "txn/exec/retry.hpp"
#include "txn/exec/tree_walk.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/uncached_reads.hpp"

namespace canny {
namespace {

// Returns true if this target, or a directory above it, has hidden names of another transaction. Only such a
// transaction can lose slots when a directory moves. A transaction whose target is inside the directory moves
// with it, and is not harmed.
bool has_other_transactions(OpenTarget& target, std::string_view transaction) {
  std::vector<DirectoryWithPath> directories = ancestors_of(target);
  directories.push_back({target.root_ref(), target.options().path});
  for (const DirectoryWithPath& each : directories) {
    const auto names = fresh_listing(*each.directory, each.directory->metadata().stat(), SIZE_MAX);
    for (const std::string& name : names.value_or(std::vector<std::string>{})) {
      if (transaction_id_of(name).value_or(transaction) != transaction) return true;
    }
  }
  return false;
}

}  // namespace

std::set<EntryIndex> find_foreign_slots(OpenTarget& target, std::string_view transaction, const Plan& plan,
                                        PlanProgress& progress) {
  std::optional<bool> searches_moves;  // This is found out when the first moved directory needs it.
  std::vector<WalkRoot> tops;
  std::vector<EntryIndex> indices;
  for (EntryIndex index = 0; index < plan.entries.size(); ++index) {
    const PlanEntry& entry = plan.entries[index];
    if (!entry.is_directory()) continue;
    const bool is_top_of_recursive_removal =
        entry.is_recursive && entry.action != PlanAction::keep &&
        (entry.action == PlanAction::remove || !plan.entries[entry.from.directory].is_recursive);
    // A tree that is kept is only moved for now. It is searched before it is deleted.
    const bool is_moved =
        entry.action == PlanAction::move || (is_top_of_recursive_removal && plan.keep_until != 0);
    if (is_moved && !searches_moves)
      retry_transient(target.options(),
                      [&] { searches_moves = has_other_transactions(target, transaction); });
    const bool needs_search = is_moved ? *searches_moves : is_top_of_recursive_removal;
    if (!needs_search) continue;
    const EntryIndex parent = entry.from.directory;
    tops.push_back({[&progress, parent] { return progress.find(parent); }, parent, entry.from.name, S_IFDIR});
    indices.push_back(index);
  }
  std::set<EntryIndex> found;
  const auto is_foreign = [&](const std::string& name) {
    return is_name_in_use(name) && transaction_id_of(name) != transaction;
  };
  for (const WalkEntry& result : search_trees(target, tops, is_foreign))
    found.insert(indices[result.root_index]);
  return found;
}

}  // namespace canny
