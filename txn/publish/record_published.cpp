#include "txn/publish/record_published.hpp"

#include <map>
#include <unordered_map>

#include "txn/base/mutex.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/clean.hpp"
#include "txn/publish/target_survey.hpp"

namespace canny {
namespace {

// A job takes its files' times from a finer clock than the file system's, so they may lie a little ahead.
constexpr uint64_t clock_tolerance_ns = 50'000'000;

// Finds the plan's entry for each entry of the survey.
class PlanIndex {
 public:
  explicit PlanIndex(const Plan& plan) : plan_(plan) {
    const std::vector<bool> remains = plan.remaining();
    for (EntryIndex index = 1; index < plan.entries.size(); ++index) {
      if (remains[index]) by_location_[plan.entries[index].final_location()] = index;
    }
  }

  // The entry's parent must have been asked for already.
  std::optional<EntryIndex> entry_of(const DirectorySurvey& survey, size_t index) {
    if (index == 0) return 0;
    const SurveyedEntry& surveyed = survey.entries()[index];
    const MutexLock lock(mutex_);
    const auto parent = directories_.find(surveyed.parent);
    if (parent == directories_.end()) return std::nullopt;
    const auto found = by_location_.find({parent->second, surveyed.name});
    if (found == by_location_.end()) return std::nullopt;
    if (plan_.entries[found->second].is_directory()) directories_.emplace(index, found->second);
    return found->second;
  }

  // In an old directory, only the names in the plan are the commit's.
  std::optional<std::vector<DirectoryItem>> names_to_survey(const DirectorySurvey& survey, size_t index) {
    const std::optional<EntryIndex> entry = entry_of(survey, index);
    const PlanAction action = entry ? plan_.entries[*entry].action : PlanAction::staged;
    if (action == PlanAction::add || action == PlanAction::staged) return std::nullopt;
    std::vector<DirectoryItem> items;
    for (auto child = by_location_.lower_bound({*entry, ""});
         child != by_location_.end() && child->first.directory == *entry; ++child)
      items.push_back({child->first.name});
    return items;
  }

 private:
  const Plan& plan_;
  std::map<EntryLocation, EntryIndex> by_location_;
  Mutex mutex_;
  std::unordered_map<size_t, EntryIndex> directories_ GUARDED_BY(mutex_){{0, 0}};
};

// The commit has not touched an entry that its plan does not name. It has changed the ctime of any other.
bool may_have_changed_since(Timestamp planned, const PlanEntry* entry, const Attributes& now) {
  if (now.is_directory()) return false;
  if (entry == nullptr) return now.changed > planned;
  if (entry->is_excerpt()) return false;
  const std::optional<Timestamp> set =
      entry->details ? entry->details->new_attributes.modified : std::nullopt;
  if (const Patch* patch = entry->patch()) {
    if (now.size != patch->size + patch->shift) return true;
    if (!set) return false;
  }
  return now.modified != set && now.modified.seconds > 0 &&
         close_order_at(now.modified) > close_order_at(planned) + clock_tolerance_ns;
}

// The plan is the last thing that a commit writes to its manifest.
Timestamp time_of_plan(OpenTarget& target, const Manifest& manifest) {
  const std::string name = ManifestName{manifest.state(), manifest.owner()}.text();
  Timestamp time;
  retry_transient(target.options(),
                  [&] { time = manifest.directory().at(name).stat(Freshness::fresh).modified; });
  return time;
}

}  // namespace

Published survey_published(OpenTarget& target, const Manifest& manifest, const Plan& plan, PhaseStart start) {
  const bool is_recovery = start == PhaseStart::interrupted;
  const Timestamp planned = is_recovery ? time_of_plan(target, manifest) : Timestamp{};
  PlanIndex plan_index(plan);
  const TargetSurvey survey(target, target.root_ref(), [&](const TargetSurvey& so_far, size_t directory) {
    return plan_index.names_to_survey(so_far, directory);
  });

  Published published;
  for (const SurveyedEntry& surveyed : survey.entries()) {
    const std::optional<EntryIndex> index = plan_index.entry_of(survey, published.entries.size());
    PublishedEntry& entry =
        published.entries.emplace_back(PublishedEntry{surveyed.parent, surveyed.name, surveyed.attributes});
    const PlanEntry* planned_entry = index ? &plan.entries[*index] : nullptr;
    // A link has the times that the plan sets on its source.
    if (planned_entry != nullptr && planned_entry->action == PlanAction::link && !planned_entry->is_excerpt())
      planned_entry = &plan.entries[planned_entry->source];
    entry.is_doubtful = is_recovery && may_have_changed_since(planned, planned_entry, entry.attributes);
    if (planned_entry == nullptr || !entry.attributes.is_directory()) continue;
    const AttributeChange last = final_attributes(*planned_entry);
    entry.attributes.mode = S_IFDIR | last.permissions.value_or(entry.attributes.permissions());
    entry.attributes.modified = last.modified.value_or(entry.attributes.modified);
  }
  retry_transient(target.options(),
                  [&] { published.names_in_target = hash_of_visible_names(target.root().list()); });
  return published;
}

}  // namespace canny
