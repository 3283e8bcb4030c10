#include "txn/parts/stage.hpp"

#include <algorithm>

#include "txn/base/log.hpp"
#include "txn/commit/publisher.hpp"
#include "txn/parts/places.hpp"
#include "txn/parts/stage_survey.hpp"
#include "txn/ship/logbook.hpp"
#include "txn/tree/acl.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

// No more than that, since a second try would take the new mode for the job's. The commit opens it further.
void make_readable(const Inode& directory) {
  constexpr uint32_t readable = S_IRUSR | S_IXUSR;
  const uint32_t permissions = directory.stat(Freshness::fresh).permissions();
  if ((permissions & readable) != readable) directory.set_permissions(permissions | readable);
}

// What the job did to the stage itself, it meant for the target.
EntryDetails root_details(const Inode& stage, const std::optional<Attributes>& made, const Inode& target) {
  const Attributes wanted = stage.stat(Freshness::fresh);
  EntryDetails details{.seen = target.stat(Freshness::fresh)};
  if (details.seen->uid != wanted.uid) return details;
  const Attributes& before = made ? *made : *details.seen;
  if (wanted.permissions() != before.permissions()) details.set.permissions = wanted.permissions();
  if (wanted.gid != before.gid) details.set.gid = wanted.gid;
  for (auto& [key, value] : stage.xattrs()) {
    if (key.starts_with("user.")) details.set.xattrs[key] = std::move(value);
  }
  for (const std::string& key : {acl::access_key, acl::default_key}) {
    if (stage.xattr(key) != target.xattr(key) &&
        (details.set.permissions || key == acl::default_key || wanted.mode == details.seen->mode)) {
      details.set.xattrs[key] = stage.xattr(key);
    }
  }
  return details;
}

}  // namespace

Stage::Stage(Site& site, std::string transaction, Directory directory)
    : site_(site),
      transaction_(std::move(transaction)),
      directory_(std::make_shared<const Directory>(std::move(directory))) {}

std::unique_ptr<Stage> Stage::make(Site& site, const std::string& transaction) {
  std::unique_ptr<Stage> stage;
  persist(site.target(), [&] {
    const Attributes target = site.root().inode().stat();
    site.root().make_directory(stage_name(transaction), S_IRWXU);
    stage = std::make_unique<Stage>(site, transaction, site.root().open_directory(stage_name(transaction)));
    const Inode inode = stage->directory().inode();
    const Attributes made = inode.stat();
    // A change of mode by one who is not in the directory's group would cost it the set-group bit.
    if ((target.mode & S_ISGID) != 0 && target.uid != made.uid) return;
    inode.apply_as_far_as_allowed(
        {.permissions = target.permissions() | S_IRWXU,
         .gid = target.uid == made.uid && target.gid != made.gid ? std::optional(target.gid) : std::nullopt,
         .xattrs = {{acl::access_key, site.root().inode().xattr(acl::access_key)}}});
  });
  persist(site.target(), [&] { stage->made_ = stage->directory().inode().stat(Freshness::fresh); });
  return stage;
}

std::unique_ptr<Stage> Stage::find(Site& site, const std::string& transaction) {
  std::optional<Directory> directory;
  persist(site.target(), [&] {
    if (site.root().inode().exists()) directory = site.root().find_directory(stage_name(transaction));
  });
  return directory ? std::make_unique<Stage>(site, transaction, std::move(*directory)) : nullptr;
}

// If every node synced every file, the work would grow with the square of their number. But the failure of
// this call may be another job's, and only the files can tell.
void Stage::flush() const {
  try {
    directory_->sync_file_system();
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    const StageSurvey syncing_each_file(site_, directory_, StageSurvey::Syncing::yes);
  }
}

std::vector<OutputRecord> Stage::look() const {
  return StageSurvey(site_, directory_, StageSurvey::Syncing::no).records(transaction_);
}

// A directory that was deleted while it is open looks like an empty one.
void Stage::require_existence() const {
  std::optional<Attributes> found;
  persist(site_.target(), [&] { found = site_.root().at(stage_name(transaction_)).find(Freshness::fresh); });
  if (!found) throw DataLoss({Problem{".", lost_new_version}});
}

Plan Stage::gather(Manifest& manifest) {
  require_existence();
  Plan plan{.next_slot = stage_node};
  plan.entries.push_back({.type = S_IFDIR});
  persist(site_.target(), [&] {
    EntryDetails details = root_details(directory_->inode(), made_, site_.root().inode());
    if (!details.set.empty()) plan.entries[0].detail() = std::move(details);
    make_readable(site_.root().at(stage_name(transaction_)));
    site_.root().sync();  // the stage's own name, on which the plan rests
  });
  plan.entries.push_back({.action = Action::discard, .type = S_IFDIR, .slot = {0, stage_name(transaction_)}});

  const StageSurvey survey(site_, directory_, StageSurvey::Syncing::yes);
  require_existence();
  const StageEntry* newest = nullptr;
  for (const StageEntry& entry : survey.entries()) {
    const bool is_newer = newest == nullptr || entry.attributes.changed > newest->attributes.changed;
    if (entry.attributes.is_file() && is_newer) newest = &entry;
  }
  for (size_t i = 1; i < survey.entries().size() && survey.entries()[i].parent == 0; ++i) {
    const StageEntry& top = survey.entries()[i];
    if (top.attributes.mode == 0) continue;
    if (newest != nullptr && newest->top == i) plan.last = static_cast<EntryIndex>(plan.entries.size());
    plan.entries.push_back(
        {.action = Action::add, .type = top.attributes.type(), .slot = {1, top.name}, .to = {0, top.name}});
  }

  std::string bytes;
  std::vector<Output> outputs;
  uint64_t total = 0;
  for (const OutputRecord& record : survey.records(transaction_)) {
    encode(record, bytes);
    total += record.size;
    if (record.id != stage_node) outputs.push_back(output_of(record, survey.path_of(record.id - stage_node)));
  }
  manifest.append(bytes);
  std::ranges::sort(outputs, {}, &Output::path);
  const std::lock_guard lock(mutex_);
  outputs_ = std::move(outputs);
  bytes_ = total;
  return plan;
}

std::vector<Output> Stage::outputs() const {
  const std::lock_guard lock(mutex_);
  return outputs_;
}

void Stage::add_to(Statistics& statistics) const {
  const std::lock_guard lock(mutex_);
  statistics.entries += outputs_.size();
  statistics.bytes += bytes_;
}

}  // namespace canny
