#include "txn/publish/plan_edits.hpp"

#include <sys/stat.h>

#include <map>
#include <set>
#include <utility>

#include "txn/base/names.hpp"

namespace canny {
namespace {

EntryLocation new_slot(Plan& plan, std::string_view transaction, EntryIndex directory) {
  return {directory, slot_name(transaction, plan.next_slot++)};
}

}  // namespace

void cancel_change(Plan& plan, EntryIndex index) {
  Entry& entry = plan.entries[index];
  const EntryLocation data = entry.patch() != nullptr ? entry.patch()->data : EntryLocation{};
  entry.action = entry.from.name.empty() && index != 0 ? Action::discard : Action::keep;
  if (entry.action == Action::keep) entry.slot = {};
  entry.to = {};
  entry.details.reset();
  if (!data.name.empty()) plan.entries.push_back({.action = Action::discard, .type = S_IFREG, .slot = data});
}

void remove_separately(Plan& plan, std::string_view transaction, EntryIndex index) {
  Entry& entry = plan.entries[index];
  entry.action = Action::remove;
  entry.slot = new_slot(plan, transaction, entry.from.directory);
}

void remove_conflicting_entry(Plan& plan, std::string_view transaction, EntryIndex index,
                              uint32_t existing_type) {
  const EntryLocation location = plan.entries[index].to;
  const bool are_files = existing_type != S_IFDIR && !plan.entries[index].is_directory();
  plan.entries.push_back({.action = are_files ? Action::replace : Action::remove,
                          .type = existing_type,
                          .from = location,
                          .slot = new_slot(plan, transaction, location.directory),
                          .unseen = true});
}

void merge_directories(Plan& plan, std::string_view transaction, const std::vector<DirectoryMerge>& merges) {
  if (merges.empty()) return;
  std::map<EntryIndex, EntryIndex> merged_into;
  for (const DirectoryMerge& merge : merges) {
    Entry theirs{.type = S_IFDIR, .from = plan.entries[merge.directory].to};
    if (merge.takes_attributes) theirs.details = std::move(plan.entries[merge.directory].details);
    cancel_change(plan, merge.directory);
    merged_into[merge.directory] = static_cast<EntryIndex>(plan.entries.size());
    plan.entries.push_back(std::move(theirs));
  }

  std::set<EntryLocation> planned;
  for (Entry& entry : plan.entries) {
    if (entry.action == Action::staged && merged_into.contains(entry.from.directory)) {
      planned.insert(entry.from);
      entry.action = Action::add;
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
      plan.entries.push_back({.action = Action::add,
                              .type = item.type,
                              .slot = slot,
                              .to = {merged_into.at(merge.directory), item.name}});
    }
  }
}

void merge_by_appending(Plan& plan, EntryIndex index, uint64_t size) {
  Entry& entry = plan.entries[index];
  Patch patch{.data = entry.slot, .size = size, .is_append = true};
  if (size > 0) patch.written.push_back({0, size});
  entry = {.type = S_IFREG, .from = entry.to};
  entry.detail().patch = std::move(patch);
}

}  // namespace canny
