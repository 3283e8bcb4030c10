#include "txn/publish/plan_edits.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "txn/base/hidden_names.hpp"

namespace canny {
namespace {

EntryLocation new_slot(Plan& plan, std::string_view transaction, EntryIndex directory) {
  return {directory, slot_name(transaction, plan.next_slot++)};
}

}  // namespace

void cancel_change(Plan& plan, EntryIndex index) {
  PlanEntry& entry = plan.entries[index];
  const EntryLocation data = entry.patch() != nullptr ? entry.patch()->data : EntryLocation{};
  entry.action = entry.from.name.empty() && index != 0 ? PlanAction::discard : PlanAction::keep;
  if (entry.action == PlanAction::keep) entry.slot = {};
  entry.to = {};
  entry.details.reset();
  if (!data.name.empty())
    plan.entries.push_back({.action = PlanAction::discard, .type = S_IFREG, .slot = data});
}

void remove_separately(Plan& plan, std::string_view transaction, EntryIndex index) {
  PlanEntry& entry = plan.entries[index];
  entry.action = PlanAction::remove;
  entry.slot = new_slot(plan, transaction, entry.from.directory);
}

void remove_conflicting_entry(Plan& plan, std::string_view transaction, EntryIndex index,
                              uint32_t existing_type) {
  const EntryLocation location = plan.entries[index].to;
  const bool are_files = existing_type != S_IFDIR && !plan.entries[index].is_directory();
  plan.entries.push_back({.action = are_files ? PlanAction::replace : PlanAction::remove,
                          .type = existing_type,
                          .from = location,
                          .slot = new_slot(plan, transaction, location.directory),
                          .is_recursive = true});
}

void merge_directories(Plan& plan, std::string_view transaction, const std::vector<DirectoryMerge>& merges) {
  if (merges.empty()) return;
  std::map<EntryIndex, EntryIndex> merged_into;
  for (const DirectoryMerge& merge : merges) {
    PlanEntry theirs{.type = S_IFDIR, .from = plan.entries[merge.directory].to};
    if (merge.takes_attributes) theirs.details = std::move(plan.entries[merge.directory].details);
    cancel_change(plan, merge.directory);
    merged_into[merge.directory] = static_cast<EntryIndex>(plan.entries.size());
    plan.entries.push_back(std::move(theirs));
  }

  std::set<EntryLocation> planned;
  for (PlanEntry& entry : plan.entries) {
    if (entry.action == PlanAction::staged && merged_into.contains(entry.from.directory)) {
      planned.insert(entry.from);
      entry.action = PlanAction::add;
      entry.slot = entry.from;
      entry.to = entry.from;
      entry.from = {};
    }
    if (entry.gets_new_name() && merged_into.contains(entry.to.directory))
      entry.to.directory = merged_into.at(entry.to.directory);
  }
  for (const DirectoryMerge& merge : merges) {
    for (const DirectoryItem& item : merge.entries) {
      const EntryLocation slot{merge.directory, item.name};
      if (planned.contains(slot) || is_slot_of(item.name, transaction)) continue;
      plan.entries.push_back({.action = PlanAction::add,
                              .type = item.type,
                              .slot = slot,
                              .to = {merged_into.at(merge.directory), item.name}});
    }
  }
}

void merge_by_appending(Plan& plan, EntryIndex index, uint64_t size) {
  PlanEntry& entry = plan.entries[index];
  Patch patch{.data = entry.slot, .size = size, .is_append = true};
  if (size > 0) patch.written.push_back({0, size});
  entry = {.type = S_IFREG, .from = entry.to};
  entry.mutable_details().patch = std::move(patch);
}

EntryIndex add_excerpt(Plan& plan, std::string_view transaction, Patch patch, const EntryLocation& to) {
  // cancel_change() has just added the entry that discards the patch's data.
  const auto data = std::find_if(plan.entries.rbegin(), plan.entries.rend(),
                                 [&](const PlanEntry& entry) { return entry.slot == patch.data; });
  PlanEntry entry{.action = PlanAction::link,
                  .type = S_IFREG,
                  .slot = new_slot(plan, transaction, to.directory),
                  .to = to,
                  .source = static_cast<EntryIndex>(plan.entries.rend() - data - 1)};
  entry.mutable_details().excerpt = std::move(patch);
  plan.entries.push_back(std::move(entry));
  return static_cast<EntryIndex>(plan.entries.size() - 1);
}

}  // namespace canny
