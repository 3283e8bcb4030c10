#include "txn/shared/shared_directory.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "txn/api/transaction_errors.hpp"
#include "txn/base/acl.hpp"
#include "txn/base/error.hpp"
#include "txn/base/log.hpp"
#include "txn/checksum/read_checksums.hpp"
#include "txn/exec/retry.hpp"
#include "txn/shared/foreign_group.hpp"
#include "txn/shared/shared_directory_scan.hpp"

namespace canny {
namespace {

// This is the shared directory's id in the manifest, if it builds the plan. The ids of its entries follow it.
constexpr InodeId shared_directory_inode = root_inode + 1;

// This adds only the permissions that a listing needs, because a second try would mistake any other change of
// the mode for the job's own. The commit adds write permission later.
void make_readable(const MetadataHandle& directory) {
  constexpr uint32_t readable = S_IRUSR | S_IXUSR;
  const uint32_t permissions = directory.stat(Freshness::fresh).permissions();
  if ((permissions & readable) != readable) directory.set_permissions(permissions | readable);
}

// The job sees the shared directory in place of the target. So the attributes that it changed on the shared
// directory are meant for the target. `created` holds the shared directory's first attributes, if they are
// known.
EntryDetails root_details(const MetadataHandle& shared, const std::optional<Attributes>& created,
                          const MetadataHandle& target) {
  const Attributes wanted = shared.stat(Freshness::fresh);
  EntryDetails details{.expected = target.stat(Freshness::fresh)};
  if (details.expected->uid != wanted.uid) return details;
  const Attributes& before = created ? *created : *details.expected;
  if (wanted.permissions() != before.permissions()) details.new_attributes.permissions = wanted.permissions();
  if (wanted.gid != before.gid) details.new_attributes.gid = wanted.gid;
  for (auto& [key, value] : shared.xattrs()) {
    if (key.starts_with("user.")) details.new_attributes.xattrs[key] = std::move(value);
  }
  for (const std::string& key : {acl::access_key, acl::default_key}) {
    if (shared.xattr(key) != target.xattr(key) &&
        (details.new_attributes.permissions || key == acl::default_key ||
         wanted.mode == details.expected->mode)) {
      details.new_attributes.xattrs[key] = shared.xattr(key);
    }
  }
  if (wanted.gid != details.expected->gid) narrow_for_foreign_group(details.new_attributes);
  return details;
}

// A file that cannot be read is left to the commit.
void add_checksums(OpenTarget& target, const DirectoryRef& directory, const SharedDirectoryScan& scan,
                   std::vector<OutputRecord>& records) {
  std::vector<OutputRecord*> files;
  std::vector<std::string> paths;
  for (OutputRecord& record : records) {
    if (!S_ISREG(record.mode)) continue;
    files.push_back(&record);
    paths.push_back(scan.path_of(record.id - shared_directory_inode));
  }
  std::vector<FileChecksum> found =
      read_checksums(target, directory, paths, options_for_reading_back(target.options()));
  for (size_t i = 0; i < files.size(); ++i) files[i]->sha256 = std::move(found[i].sha256);
}

}  // namespace

SharedDirectory::SharedDirectory(OpenTarget& target, std::string transaction, Directory directory)
    : target_(target),
      directory_(std::make_shared<const Directory>(std::move(directory))),
      interval_(std::move(transaction)) {}

std::unique_ptr<SharedDirectory> SharedDirectory::make(OpenTarget& target, const std::string& transaction) {
  std::unique_ptr<SharedDirectory> shared;
  retry_transient(target.options(), [&] {
    const Attributes root = target.root().metadata().stat();
    target.root().make_directory(shared_directory_name(transaction), S_IRWXU);
    shared = std::make_unique<SharedDirectory>(
        target, transaction, target.root().open_directory(shared_directory_name(transaction)));
    const MetadataHandle metadata = shared->directory().metadata();
    const Attributes created = metadata.stat();
    // A chmod by a user who is not in the directory's group would clear the set-group-ID bit.
    if ((root.mode & S_ISGID) != 0 && root.uid != created.uid) return;
    metadata.apply_if_permitted(
        {.permissions = root.permissions() | S_IRWXU,
         .gid = root.uid == created.uid && root.gid != created.gid ? std::optional(root.gid) : std::nullopt,
         .xattrs = {{acl::access_key, target.root().metadata().xattr(acl::access_key)}}});
  });
  retry_transient(target.options(),
                  [&] { shared->created_ = shared->directory().metadata().stat(Freshness::fresh); });
  return shared;
}

std::unique_ptr<SharedDirectory> SharedDirectory::find(OpenTarget& target, const std::string& transaction) {
  std::optional<Directory> directory;
  retry_transient(target.options(), [&] {
    if (target.root().metadata().exists())
      directory = target.root().find_directory(shared_directory_name(transaction));
  });
  return directory ? std::make_unique<SharedDirectory>(target, transaction, std::move(*directory)) : nullptr;
}

// This syncs the whole file system, because the work would grow with the square of the number of nodes if
// each node synced each file. But that call may report the error of another job, and then only a sync of each
// file can tell whether this job has lost data.
void SharedDirectory::flush() const {
  try {
    directory_->sync_file_system();
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    const SharedDirectoryScan syncing_each_file(target_, directory_, SharedDirectoryScan::Purpose::sync);
  }
}

std::string SharedDirectory::interval() const {
  const MutexLock lock(name_mutex_);
  return interval_;
}

// The rename may have taken effect although it failed, so a move back must try it in any case.
void SharedDirectory::move_to(const std::string& interval) {
  const MutexLock lock(name_mutex_);
  if (interval != moving_from_) finish_move();
  if (interval == interval_) return;
  moving_from_ = std::exchange(interval_, interval);
  finish_move();
}

void SharedDirectory::finish_move() const {
  if (!moving_from_) return;
  const std::string from = shared_directory_name(*moving_from_);
  const std::string to = shared_directory_name(interval_);
  retry_transient(target_.options(), [&] { target_.root().rename(from, target_.root(), to); });
  // The old interval's manifest is about to go, and only the new one leads to the directory.
  retry_transient(target_.options(), [&] { target_.root().sync(); });
  moving_from_.reset();
}

// This looks up the name, because a directory that was deleted while it is open lists as empty.
void SharedDirectory::require_existence() const {
  const MutexLock lock(name_mutex_);
  finish_move();
  const std::string name = shared_directory_name(interval_);
  std::optional<Attributes> found;
  retry_transient(target_.options(), [&] { found = target_.root().at(name).find(Freshness::fresh); });
  if (!found) throw DataLoss({Problem{".", lost_new_version}});
}

Plan SharedDirectory::build_plan(Manifest& manifest) {
  require_existence();
  Plan plan{.next_slot = shared_directory_inode};
  plan.entries.push_back({.type = S_IFDIR});
  retry_transient(target_.options(), [&] {
    EntryDetails details = root_details(directory_->metadata(), created_, target_.root().metadata());
    if (!details.new_attributes.empty()) plan.entries[0].mutable_details() = std::move(details);
    make_readable(target_.root().at(name()));
    target_.root().sync();  // The plan depends on the shared directory's own name.
  });
  plan.entries.push_back({.action = PlanAction::discard, .type = S_IFDIR, .slot = {0, name()}});

  const SharedDirectoryScan scan(target_, directory_, SharedDirectoryScan::Purpose::sync);
  require_existence();
  const SurveyedEntry* newest = nullptr;
  for (const SurveyedEntry& entry : scan.entries()) {
    const bool is_newer = newest == nullptr || entry.attributes.changed > newest->attributes.changed;
    if (entry.attributes.is_file() && is_newer) newest = &entry;
  }
  if (newest != nullptr) plan.last_close_order = close_order_at(newest->attributes.changed);
  for (size_t i = 1; i < scan.entries().size() && scan.entries()[i].parent == 0; ++i) {
    const SurveyedEntry& top = scan.entries()[i];
    if (top.attributes.mode == 0) continue;
    if (newest != nullptr && newest->top == i)
      plan.last_closed_file = static_cast<EntryIndex>(plan.entries.size());
    plan.entries.push_back({.action = PlanAction::add,
                            .type = top.attributes.type(),
                            .slot = {1, top.name},
                            .to = {0, top.name}});
  }

  std::string bytes;
  std::vector<Output> outputs;
  uint64_t total = 0;
  std::vector<OutputRecord> records = scan.records(interval(), shared_directory_inode);
  if (manifest.header().has_checksums) add_checksums(target_, directory_, scan, records);
  for (const OutputRecord& record : records) {
    encode(record, bytes);
    total += record.size;
    if (record.id != shared_directory_inode)
      outputs.push_back(output_of(record, scan.path_of(record.id - shared_directory_inode)));
  }
  manifest.append(bytes);
  std::ranges::sort(outputs, {}, &Output::path);
  const MutexLock lock(mutex_);
  outputs_ = std::move(outputs);
  bytes_ = total;
  return plan;
}

std::vector<Output> SharedDirectory::outputs() const {
  const MutexLock lock(mutex_);
  return outputs_;
}

bool SharedDirectory::is_empty() const {
  try {
    return directory_->list().empty();
  } catch (const IoError&) {
    return false;
  }
}

void SharedDirectory::add_statistics(Statistics& statistics) const {
  const MutexLock lock(mutex_);
  statistics.entries += outputs_.size();
  statistics.bytes += bytes_;
}

}  // namespace canny
