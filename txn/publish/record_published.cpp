#include "txn/publish/record_published.hpp"

#include <map>
#include <unordered_map>

#include "txn/base/mutex.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/clean.hpp"
#include "txn/publish/target_survey.hpp"

namespace canny {
namespace {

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

// Of the entries for the names of one old file, only one has its patch and its new attributes. The key is the
// inode number.
using ChangedFiles = std::unordered_map<uint64_t, const PlanEntry*>;

ChangedFiles changed_files_of(const Plan& plan) {
  ChangedFiles files;
  for (const PlanEntry& entry : plan.entries) {
    if ((entry.patch() != nullptr || entry.has_attributes()) && entry.details->checked_times)
      files.emplace(entry.details->checked_times->inode_number, &entry);
  }
  return files;
}

// The commit changes the ctime of each entry that its plan names, so such an entry is compared with what it
// was.
bool is_as_planned(const Plan& plan, const ChangedFiles& changed, const PlanEntry& named,
                   const Attributes& now) {
  if (named.is_excerpt() || (named.action == PlanAction::keep && named.is_directory())) return true;
  const bool is_link = named.action == PlanAction::link;
  const PlanEntry& source = is_link ? plan.entries[named.source] : named;
  if (!source.details || !source.details->before_commit) return false;
  const Attributes& before = *source.details->before_commit;
  const auto sibling = before.links > 1 ? changed.find(before.inode_number) : changed.end();
  const PlanEntry& entry = sibling != changed.end() ? *sibling->second : source;
  // A link may have become a copy.
  if (now.type() != before.type() || (!is_link && now.inode_number != before.inode_number)) return false;
  if (now.is_directory()) return true;
  const Patch* patch = entry.patch();
  if (now.size != (patch != nullptr ? patch->size + patch->shift : before.size)) return false;
  const std::optional<Timestamp>& set = entry.details->new_attributes.modified;
  if (!set) return patch != nullptr || now.modified == before.modified;
  // The target may round the time down. Only a file's owner can set it at all.
  constexpr int64_t coarsest_granularity = 2;
  return !entry.details->undo_attributes.modified ||
         (now.modified <= *set && set->seconds - now.modified.seconds < coarsest_granularity);
}

// The commit does not touch any other entry, except through another of its hard links.
bool is_older_than_plan(Timestamp planned, const Attributes& now) {
  return (now.links > 1 && !now.is_directory() ? now.modified : now.changed) <= planned;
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

Published survey_published(OpenTarget& target, const Manifest& manifest, const Plan& plan) {
  const Timestamp planned = time_of_plan(target, manifest);
  PlanIndex plan_index(plan);
  const TargetSurvey survey(target, target.root_ref(), [&](const TargetSurvey& so_far, size_t directory) {
    return plan_index.names_to_survey(so_far, directory);
  });

  const ChangedFiles changed = changed_files_of(plan);
  Published published;
  for (const SurveyedEntry& surveyed : survey.entries()) {
    const std::optional<EntryIndex> index = plan_index.entry_of(survey, published.entries.size());
    PublishedEntry entry{surveyed.parent, surveyed.name, surveyed.attributes};
    const bool is_ours = index ? is_as_planned(plan, changed, plan.entries[*index], entry.attributes)
                               : is_older_than_plan(planned, entry.attributes);
    // A directory that somebody has moved here brings entries that are all old.
    entry.is_doubtful = index != 0U && (!is_ours || (!index && published.entries[entry.parent].is_doubtful));
    if (index && entry.attributes.is_directory()) {
      const AttributeChange last = final_attributes(plan.entries[*index]);
      entry.attributes.mode = S_IFDIR | last.permissions.value_or(entry.attributes.permissions());
      entry.attributes.modified = last.modified.value_or(entry.attributes.modified);
    }
    published.entries.push_back(std::move(entry));
  }
  retry_transient(target.options(),
                  [&] { published.names_in_target = hash_of_visible_names(target.root().list()); });
  return published;
}

}  // namespace canny
