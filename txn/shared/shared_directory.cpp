#include "txn/shared/shared_directory.hpp"

#include <algorithm>

#include "txn/base/acl.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/multinode_layout.hpp"
#include "txn/shared/shared_directory_scan.hpp"

namespace canny {
namespace {

// No more than that, since a second try would take the new mode for the job's. The commit opens it further.
void make_readable(const MetadataHandle& directory) {
  constexpr uint32_t readable = S_IRUSR | S_IXUSR;
  const uint32_t permissions = directory.stat(Freshness::fresh).permissions();
  if ((permissions & readable) != readable) directory.set_permissions(permissions | readable);
}

// What the job did to the stage itself, it meant for the target.
EntryDetails root_details(const MetadataHandle& stage, const std::optional<Attributes>& made,
                          const MetadataHandle& target) {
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

SharedDirectory::SharedDirectory(OpenTarget& target, std::string transaction, Directory directory)
    : target_(target),
      transaction_(std::move(transaction)),
      directory_(std::make_shared<const Directory>(std::move(directory))) {}

std::unique_ptr<SharedDirectory> SharedDirectory::make(OpenTarget& target, const std::string& transaction) {
  std::unique_ptr<SharedDirectory> stage;
  retry_transient(target.options(), [&] {
    const Attributes root = target.root().metadata().stat();
    target.root().make_directory(shared_directory_name(transaction), S_IRWXU);
    stage = std::make_unique<SharedDirectory>(
        target, transaction, target.root().open_directory(shared_directory_name(transaction)));
    const MetadataHandle metadata = stage->directory().metadata();
    const Attributes made = metadata.stat();
    // A change of mode by one who is not in the directory's group would cost it the set-group bit.
    if ((root.mode & S_ISGID) != 0 && root.uid != made.uid) return;
    metadata.apply_if_permitted(
        {.permissions = root.permissions() | S_IRWXU,
         .gid = root.uid == made.uid && root.gid != made.gid ? std::optional(root.gid) : std::nullopt,
         .xattrs = {{acl::access_key, target.root().metadata().xattr(acl::access_key)}}});
  });
  retry_transient(target.options(),
                  [&] { stage->made_ = stage->directory().metadata().stat(Freshness::fresh); });
  return stage;
}

std::unique_ptr<SharedDirectory> SharedDirectory::find(OpenTarget& target, const std::string& transaction) {
  std::optional<Directory> directory;
  retry_transient(target.options(), [&] {
    if (target.root().metadata().exists())
      directory = target.root().find_directory(shared_directory_name(transaction));
  });
  return directory ? std::make_unique<SharedDirectory>(target, transaction, std::move(*directory)) : nullptr;
}

// If every node synced every file, the work would grow with the square of their number. But the failure of
// this call may be another job's, and only the files can tell.
void SharedDirectory::flush() const {
  try {
    directory_->sync_file_system();
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    const SharedDirectoryScan syncing_each_file(target_, directory_, SharedDirectoryScan::Syncing::yes);
  }
}

std::vector<OutputRecord> SharedDirectory::look() const {
  return SharedDirectoryScan(target_, directory_, SharedDirectoryScan::Syncing::no).records(transaction_);
}

// A directory that was deleted while it is open looks like an empty one.
void SharedDirectory::require_existence() const {
  std::optional<Attributes> found;
  retry_transient(target_.options(), [&] {
    found = target_.root().at(shared_directory_name(transaction_)).find(Freshness::fresh);
  });
  if (!found) throw DataLoss({Problem{".", lost_new_version}});
}

Plan SharedDirectory::gather(Manifest& manifest) {
  require_existence();
  Plan plan{.next_slot = shared_directory_inode};
  plan.entries.push_back({.type = S_IFDIR});
  retry_transient(target_.options(), [&] {
    EntryDetails details = root_details(directory_->metadata(), made_, target_.root().metadata());
    if (!details.set.empty()) plan.entries[0].detail() = std::move(details);
    make_readable(target_.root().at(shared_directory_name(transaction_)));
    target_.root().sync();  // the stage's own name, on which the plan rests
  });
  plan.entries.push_back(
      {.action = Action::discard, .type = S_IFDIR, .slot = {0, shared_directory_name(transaction_)}});

  const SharedDirectoryScan survey(target_, directory_, SharedDirectoryScan::Syncing::yes);
  require_existence();
  const ScannedEntry* newest = nullptr;
  for (const ScannedEntry& entry : survey.entries()) {
    const bool is_newer = newest == nullptr || entry.attributes.changed > newest->attributes.changed;
    if (entry.attributes.is_file() && is_newer) newest = &entry;
  }
  for (size_t i = 1; i < survey.entries().size() && survey.entries()[i].parent == 0; ++i) {
    const ScannedEntry& top = survey.entries()[i];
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
    if (record.id != shared_directory_inode)
      outputs.push_back(output_of(record, survey.path_of(record.id - shared_directory_inode)));
  }
  manifest.append(bytes);
  std::ranges::sort(outputs, {}, &Output::path);
  const std::lock_guard lock(mutex_);
  outputs_ = std::move(outputs);
  bytes_ = total;
  return plan;
}

std::vector<Output> SharedDirectory::outputs() const {
  const std::lock_guard lock(mutex_);
  return outputs_;
}

void SharedDirectory::add_to(Statistics& statistics) const {
  const std::lock_guard lock(mutex_);
  statistics.entries += outputs_.size();
  statistics.bytes += bytes_;
}

}  // namespace canny
