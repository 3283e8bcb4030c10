#include "stagers/directory/seed.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "stagers/directory/attribute_feed.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/acl.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"

namespace canny::directory {
namespace {

Error refusal(const std::string& reason) {
  return {ErrorKind::usage,
          "local capture cannot give new files what they would inherit in the target: " + reason,
          "use --capture=view"};
}

// Returns false if the file system refuses the change.
bool try_to_apply(const MetadataHandle& directory, const AttributeChange& change) {
  try {
    directory.apply(change);
    return true;
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    return false;
  }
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
  local.apply({.permissions = target.permissions() | S_IRWXU, .modified = target.modified});
}

// The workspace asks the target about a directory before the first change in it, even one that then fails.
void prepare_for_changes(Workspace& workspace) {
  for (const std::string& key : {acl::access_key, acl::default_key})
    std::ignore = workspace.get_xattr(root_inode, key);
  try {
    workspace.unlink(root_inode, lock_name);  // The workspace shows no hidden name.
  } catch (const IoError& error) {
    if (error.code() != ENOENT) throw;
  }
}

}  // namespace

Seed::Seed(Workspace& workspace, int local_directory, const std::set<std::string, std::less<>>& logs)
    : workspace_(workspace), local_(Storage::real(), local_directory, "") {
  for (const NamedInode& entry : workspace.list(root_inode)) {
    // The caller has checked this too, but an entry may have appeared since, such as between two attempts.
    if (!entry.inode.attributes.is_file() || !logs.contains(entry.name)) {
      throw Error(ErrorKind::usage, "local capture needs a new or empty target, and the target now holds " +
                                        escape(entry.name));
    }
    logs_.insert(entry.name);
  }
  prepare_for_changes(workspace);
  imitate(local_, workspace.stat(root_inode).attributes, xattrs_in(workspace, root_inode));
  attributes_ = local_.stat();
  xattrs_ = read_job_xattrs(local_, attributes_.mode);
}

bool Seed::append_to_logs(const Directory& local_directory) const {
  bool has_appended_all = true;
  for (const std::string& name : logs_) {
    try {
      append_to_log(local_directory, name);
    } catch (const Error& error) {
      log::warning("what the job wrote under the name {} is not in that log: {}", escape(name), error.what());
      has_appended_all = false;
    }
  }
  return has_appended_all;
}

void Seed::append_to_log(const Directory& local_directory, const std::string& name) const {
  const std::optional<Attributes> found = local_directory.at(name).find();
  if (!found) return;
  if (!found->is_file()) throw IoError(EEXIST, "create", name);
  const std::optional<InodeInfo> log = workspace_.lookup(root_inode, name);
  if (!log) throw IoError(ENOENT, "open", name);
  const File input = local_directory.open_own_file(name, O_RDONLY);
  const OpenFile output = workspace_.open(log->id, Access::append);
  std::string bytes(tuning::file_copy_buffer_size, '\0');
  for (uint64_t at = 0;;) {
    const size_t count = input.read(at, bytes);
    if (count == 0) break;
    output.write(log->attributes.size + at, std::string_view(bytes).substr(0, count));
    at += count;
  }
}

void Seed::feed_changes(const Attributes& now) const {
  AttributeChange change = difference(attributes_, xattrs_, now, read_job_xattrs(local_, now.mode));
  // If the two times are equal, the job has only changed the entries, as the commit will.
  const bool is_time_set = now.modified != attributes_.modified && now.modified != now.changed;
  if (::geteuid() != 0 && workspace_.stat(root_inode).attributes.uid != ::geteuid()) {
    if (!change.empty())
      log::warning("the target is not yours, so it keeps its own mode, group and attributes");
    return;
  }
  if (is_time_set) change.modified = now.modified;
  apply_supported(workspace_, root_inode, std::move(change));
}

}  // namespace canny::directory
