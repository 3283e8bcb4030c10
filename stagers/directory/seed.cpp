#include "stagers/directory/seed.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "stagers/directory/attribute_feed.hpp"
#include "stagers/directory/seed_copy.hpp"
#include "stagers/directory/trusted_times.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/acl.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/scratch/local_directory.hpp"
#include "txn/shared/foreign_group.hpp"
#include "txn/shared/seeding_heartbeat.hpp"
#include "txn/shared/shared_directory.hpp"

namespace canny::directory {
namespace {

Error refusal(const std::string& reason) {
  return {ErrorKind::usage,
          "local capture cannot give new files what they would inherit in the target: " + reason,
          "use --capture=view"};
}

// The local directory may have inherited a group and ACLs in scratch, so all of them are set or removed.
void imitate(const MetadataHandle& local, const Attributes& target, const Xattrs& xattrs) {
  const auto value_of = [&](const std::string& key) {
    return xattrs.contains(key) ? std::optional(xattrs.at(key)) : std::nullopt;
  };
  if (acl::is_inheritable(value_of(acl::nfs4_key).value_or("")))
    throw refusal("the target has an NFSv4 ACL with inheritable entries");
  if (!try_to_apply(local, {.xattrs = {{acl::default_key, value_of(acl::default_key)}}}))
    throw refusal("scratch does not take the target's default ACL");
  try_to_apply(local, {.xattrs = {{acl::access_key, value_of(acl::access_key)}}});
  for (const auto& [key, value] : xattrs) {
    if (key.starts_with("user.")) try_to_apply(local, {.xattrs = {{key, value}}});
  }
  if (!try_to_apply(local, {.gid = target.gid}) && (target.mode & S_ISGID) != 0)
    throw refusal("the target is setgid, and you are not in its group");
  if (::geteuid() == 0) try_to_apply(local, {.uid = target.uid});
  local.apply({.permissions = target.permissions() | S_IRWXU});
}

DirectoryRef job_directory(const Transaction& transaction) {
  if (const SharedDirectory* shared = transaction.shared_directory()) return shared->directory_ref();
  const LocalDirectory& local = *transaction.local_directory();
  const int fd = Storage::real().duplicate(local.fd());
  if (fd < 0) throw IoError(-fd, "open", local.path().native());
  return std::make_shared<const Directory>(Storage::real(), fd, local.path().native());
}

// Some file systems report no blocks at all.
uint64_t free_space(const Directory& directory) {
  const struct statvfs status = directory.stat_file_system();
  return status.f_blocks == 0 ? UINT64_MAX : uint64_t{status.f_bavail} * status.f_frsize;
}

}  // namespace

Seed::Seed(Transaction& transaction, const SeedOptions& options)
    : transaction_(transaction),
      workspace_(transaction.workspace()),
      place_(transaction.shared_directory() != nullptr ? Place::target : Place::scratch),
      directory_(job_directory(transaction)) {
  OpenTarget& target = transaction.target();
  std::optional<SeedingHeartbeat> heartbeat;
  if (place_ == Place::target) heartbeat.emplace(*transaction.shared_directory());
  uint64_t space = 0;
  retry_transient(target.options(), [&] { space = free_space(*directory_); });
  if (place_ == Place::scratch) space = std::min(space, options.limit.value_or(UINT64_MAX));
  SeedListing listing = list_seed(workspace_, target, options, space);
  if (place_ == Place::scratch) {
    imitate(directory_->metadata(), listing.entries[0].attributes, xattrs_in(workspace_, root_inode));
  } else if (!listing.is_empty()) {
    transaction.shared_directory()->set_state(SharedDirectory::State::seeded);
  }
  note_inputs(options, listing);
  SeedProgress unobserved;
  try {
    if (place_ == Place::scratch && !listing.is_empty())
      transaction.local_directory()->place_sentinel(listing.oldest_mtime());
    copy_in(target, listing, options.progress != nullptr ? *options.progress : unobserved);
  } catch (const IoError& error) {
    if (!error.is_out_of_space()) throw;
    throw size_refusal(listing, SeedRefusal::Cause::no_space, 0);
  }
}

void Seed::copy_in(OpenTarget& target, SeedListing& listing, SeedProgress& progress) {
  progress.total_bytes = listing.bytes;
  progress.total_entries = listing.entries.size() - 1;
  std::vector<CopiedEntry> copies = copy_seed(workspace_, target, listing, directory_, place_, progress);
  retry_transient(target.options(), [&] {
    const MetadataHandle top = directory_->metadata();
    top.apply({.modified = listing.entries[0].attributes.modified});
    attributes_ = top.stat(Freshness::fresh);
    xattrs_ = read_job_xattrs(top, attributes_.mode, place_);
  });
  mirror_ = std::make_unique<Mirror>(
      workspace_, std::make_shared<Location>(directory_, InodeKey::of(attributes_), place_), attributes_);

  std::vector<MirrorEntry*> placed(copies.size());
  placed[0] = &mirror_->root();
  for (size_t i = 1; i < copies.size(); ++i) {
    const ListedEntry& entry = listing.entries[i];
    CopiedEntry& copy = copies[i];
    if (entry.is_log) placed[entry.parent]->logs.push_back(entry.name);
    if (copy.attributes.mode != 0)
      placed[i] = &mirror_->add_seeded(*placed[entry.parent], entry.name, entry.id, copy.attributes,
                                       std::move(copy.seeded));
  }
  // Each change by the job then moves the change time of its entry.
  if (!listing.is_empty() && place_ == Place::scratch) wait_for_next_tick(attributes_.changed);
}

bool Seed::is_unused() const {
  return place_ == Place::target &&
         transaction_.shared_directory()->state() == SharedDirectory::State::unseeded;
}

bool Seed::is_log(const MirrorEntry& directory, const std::string& name) {
  return std::ranges::count(directory.logs, name) > 0;
}

void Seed::note_inputs(const SeedOptions& options, const SeedListing& listing) {
  for (const Path input : options.inputs) {
    roles_[input.filename().native()][input.native()] = Role::mount_point;
    for (Path above = input.parent_path(); !above.empty(); above = above.parent_path()) {
      if (std::ranges::count(listing.entries, above.native(), &ListedEntry::path) == 0)
        roles_[above.filename().native()][above.native()] = Role::placeholder;
    }
  }
}

Seed::Role Seed::role_of(const std::string& name, const std::function<std::string()>& path) const {
  const auto by_path = roles_.find(name);
  if (by_path == roles_.end()) return Role::output;
  const auto found = by_path->second.find(path());
  return found != by_path->second.end() ? found->second : Role::output;
}

bool Seed::append_to_logs() const {
  bool has_saved_all = true;
  size_t failures = 0;
  for (const auto& [id, directory] : mirror_->entries()) {
    for (const std::string& name : directory.logs) {
      try {
        append_to_log(directory, name);
      } catch (const Error& error) {
        log::warning("what the job wrote under the name {} is not in that log: {}", escape(name),
                     error.what());
        if (place_ == Place::scratch || !try_to_keep(directory, name, ++failures)) has_saved_all = false;
      }
    }
  }
  return has_saved_all;
}

void Seed::append_to_log(const MirrorEntry& directory, const std::string& name) const {
  const Directory copy = directory.location->open_directory();
  const std::optional<Attributes> found = copy.at(name).find();
  if (!found) return;
  if (!found->is_file()) throw IoError(EEXIST, "create", name);
  const std::optional<InodeInfo> log = workspace_.lookup(directory.id, name);
  if (!log) throw IoError(ENOENT, "open", name);
  const File input = copy.open_own_file(name, O_RDONLY);
  const OpenFile output = workspace_.open(log->id, Access::append);
  std::string bytes(tuning::file_copy_buffer_size, '\0');
  for (uint64_t at = 0;;) {
    const size_t count = input.read(at, bytes);
    if (count == 0) break;
    output.write(log->attributes.size + at, std::string_view(bytes).substr(0, count));
    at += count;
  }
}

// A rename needs no space, and a full quota may be why the append has failed.
bool Seed::try_to_keep(const MirrorEntry& directory, const std::string& name, size_t number) const {
  const std::string kept = fmt::format("unappended-{}-{}", transaction_.id(), number);
  const OpenTarget& target = transaction_.target();
  try {
    const Directory copy = directory.location->open_directory();
    const Attributes found = copy.at(name).stat();
    // The directories above it may have hidden it from other users.
    if (!found.is_symlink())
      copy.at(name).set_permissions(found.is_directory() ? S_IRWXU : S_IRUSR | S_IWUSR);
    if (found.is_file()) copy.open_file(name, O_RDONLY).sync();
    retry_transient(target.options(), [&] { copy.rename(name, target.root(), kept); });
    log::warning("it is kept as {} in the target", kept);
    retry_transient(target.options(), [&] { target.root().sync(); });
    return true;
  } catch (const Error& error) {
    log::warning("it cannot be kept in the target: {}", error.what());
    return false;
  }
}

void Seed::feed_changes(const Attributes& now) const {
  AttributeChange change =
      difference(attributes_, xattrs_, now, mirror_->xattrs().read(directory_->metadata(), now));
  // If the two times are equal, the job has only changed the entries, as the commit will.
  const bool is_time_set = now.modified != attributes_.modified && now.modified != now.changed;
  const Attributes original = workspace_.stat(root_inode).attributes;
  if (::geteuid() != 0 && original.uid != ::geteuid()) {
    if (!change.empty())
      log::warning("the target is not yours, so it keeps its own mode, group and attributes");
    return;
  }
  if (attributes_.gid != original.gid) narrow_for_foreign_group(change);
  if (is_time_set) change.modified = now.modified;
  apply_supported(workspace_, root_inode, std::move(change));
}

}  // namespace canny::directory
