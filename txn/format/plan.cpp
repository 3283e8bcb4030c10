#include "txn/format/plan.hpp"

#include <algorithm>
#include <numeric>

#include "txn/base/hidden_names.hpp"
#include "txn/format/codec.hpp"

namespace canny {
namespace {

bool are_in_range(const std::vector<Extent>& extents) {
  return std::all_of(extents.begin(), extents.end(),
                     [](Extent extent) { return extent.offset <= INT64_MAX && extent.length <= INT64_MAX; });
}

// Requires that the chain of parents from each entry reaches the target, and so contains no loop.
void require_tree(const Plan& plan, const EntryLocation& (PlanEntry::*location_of)() const) {
  std::vector<size_t> reached_from(plan.entries.size(), 0);
  for (size_t start = 1; start < plan.entries.size(); ++start) {
    size_t at = start;
    while (at != 0 && reached_from[at] == 0) {
      reached_from[at] = start;
      at = (plan.entries[at].*location_of)().directory;
    }
    Decoder::require(at == 0 || reached_from[at] != start);
  }
}

}  // namespace

Plan Plan::clone() const {
  Plan copy{.last_closed_file = last_closed_file,
            .next_slot = next_slot,
            .last_close_order = last_close_order,
            .removes_moved_sources = removes_moved_sources,
            .keep_until = keep_until,
            .old_directory_times = old_directory_times,
            .is_undo = is_undo,
            .skipped = skipped,
            .unpublished = unpublished,
            .adds_checksums = adds_checksums,
            .on_conflict = on_conflict,
            .leaves_out_refused = leaves_out_refused,
            .conflict_paths = conflict_paths};
  copy.entries.reserve(entries.size());
  for (const PlanEntry& e : entries) {
    copy.entries.push_back({e.action, e.type, e.from, e.slot, e.to, e.source, e.is_recursive,
                            e.is_append_only,
                            e.details ? std::make_unique<EntryDetails>(*e.details) : nullptr});
  }
  return copy;
}

std::vector<uint32_t> Plan::depths(const EntryLocation& (PlanEntry::*location_of)() const,
                                   const std::function<bool(const PlanEntry&)>& counts) const {
  constexpr uint32_t unknown = UINT32_MAX;
  std::vector<uint32_t> depth(entries.size(), unknown);
  depth[0] = 0;
  std::vector<size_t> chain;
  for (size_t start = 1; start < entries.size(); ++start) {
    size_t at = start;
    for (; depth[at] == unknown; at = (entries[at].*location_of)().directory) chain.push_back(at);
    for (; !chain.empty(); chain.pop_back()) {
      depth[chain.back()] = depth[at] + (counts(entries[chain.back()]) ? 1 : 0);
      at = chain.back();
    }
  }
  return depth;
}

std::vector<EntryIndex> Plan::top_down(const EntryLocation& (PlanEntry::*location_of)() const) const {
  const std::vector<uint32_t> depth = depths(location_of, [](const PlanEntry&) { return true; });
  std::vector<EntryIndex> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](EntryIndex index) { return depth[index]; });
  return order;
}

std::vector<bool> Plan::remaining() const {
  std::vector<bool> remains;
  for (const uint32_t deleted : depths(&PlanEntry::final_location, &PlanEntry::is_deleted))
    remains.push_back(deleted == 0);
  return remains;
}

std::string Plan::path_of(const EntryLocation& location) const {
  std::vector<const std::string*> names{&location.name};
  for (EntryIndex at = location.directory; at != 0 && names.size() <= entries.size();
       at = entries[at].final_location().directory) {
    names.push_back(&entries[at].final_location().name);
  }
  std::string path;
  for (; !names.empty(); names.pop_back()) path += (path.empty() ? "" : "/") + *names.back();
  return path.empty() ? "." : path;
}

void Plan::validate(std::string_view id) const {
  const auto require = Decoder::require;
  const auto require_location = [&](const EntryLocation& location, bool used) {
    require(location.directory < entries.size() && entries[location.directory].is_directory());
    require(is_path_component(location.name) || (!used && location.name.empty()));
  };
  // A staged entry has a slot name, or its real name inside a staged directory. The check plans steps for the
  // second kind when it merges two directories.
  const auto require_staged = [&](const EntryLocation& location, bool used) {
    require_location(location, used);
    const PlanAction parent_action = entries[location.directory].action;
    require(!used || is_slot_of(location.name, id) || parent_action == PlanAction::discard ||
            parent_action == PlanAction::staged);
  };

  require(!entries.empty() && last_closed_file < entries.size());
  require(entries[0].action == PlanAction::keep && entries[0].is_directory() && !entries[0].patch());
  for (const PlanEntry& entry : entries) {
    require(entry.action <= PlanAction::discard && entry.source < entries.size());
    const bool has_slot =
        entry.gets_new_name() || entry.leaves_old_name() || entry.action == PlanAction::discard;
    require_location(entry.from, &entry != entries.data() && (!has_slot || entry.leaves_old_name()));
    require_staged(entry.slot, has_slot);
    require_location(entry.to, entry.gets_new_name());
    if (const Patch* patch = entry.patch()) {
      require_staged(patch->data, !patch->written.empty() || !patch->data.name.empty());
      require(are_in_range(patch->written) && are_in_range(patch->erased) && are_in_range(patch->saved));
    }
    if (entry.is_excerpt()) require(are_in_range(entry.details->excerpt->written));
  }
  for (const DirectoryTime& time : old_directory_times) require(time.directory < entries.size());
  require_tree(*this, &PlanEntry::final_location);
  require_tree(*this, &PlanEntry::initial_location);
}

}  // namespace canny
