#include "stagers/copy/move_branches.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <fcntl.h>
#include <boost/range/adaptor/reversed.hpp>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>

#include "stagers/common/mount_point.hpp"
#include "stagers/common/removal_targets.hpp"
#include "txn/base/error.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/paths.hpp"
#include "txn/exec/retry.hpp"

namespace canny {
namespace {

struct OperandLocation {
  Path directory;    // This path is resolved.
  std::string name;  // This is "." if the operand is that directory, which stays.
};

OperandLocation locate(const std::string& operand) {
  const std::string name(last_component(operand));
  const std::string bare = operand.substr(0, operand.find_last_not_of('/') + 1);
  const std::optional<struct stat> status = stat_if_exists(bare, AT_SYMLINK_NOFOLLOW);
  // `link/` names the directory that the link leads to.
  if (!is_path_component(name) || (bare != operand && status && S_ISLNK(status->st_mode)))
    return {canonical_directory(operand), "."};
  const Path parent = Path(bare).parent_path();
  return {canonical_directory(parent.empty() ? "." : parent), name};
}

class RemovalStager {
 public:
  RemovalStager(const Path& target, Workspace& workspace)
      : target_(target), workspace_(workspace), device_(workspace.stat(root_inode).attributes.device) {}

  // Call this for each entry, parents first.
  void find(const SourceEntry& entry) {
    Found found{no_inode, entry.name()};
    if (entry.parent() == nullptr) {
      const OperandLocation location = locate(entry.name());
      found = {find_directory(location.directory), location.name};
    } else if (const auto parent = found_.find(entry.parent()); parent != found_.end()) {
      found.directory = parent->second.id;
    }
    if (found.directory == no_inode) return;
    const std::optional<InodeInfo> inode =
        found.name == "." ? workspace_.stat(found.directory) : workspace_.lookup(found.directory, found.name);
    if (!inode || !entry.is_unchanged(inode->attributes)) return;
    if (entry.is_directory() && inode->attributes.device != device_) return;  // It is a mount point.
    found.id = inode->id;
    found_.emplace(&entry, std::move(found));
  }

  // Then call this for each entry, children first.
  void remove(const SourceEntry& entry) {
    const auto known = found_.find(&entry);
    if (known == found_.end() || known->second.name == ".") return;
    const Found& found = known->second;
    const uint32_t permissions = workspace_.stat(found.directory).attributes.permissions();
    const bool is_read_only = entry.parent() != nullptr && (permissions & S_IWUSR) == 0;
    if (is_read_only) workspace_.set_attributes(found.directory, {.permissions = permissions | S_IWUSR});
    ignore_io_error([&] {
      if (entry.is_directory()) {
        workspace_.remove_directory(found.directory, found.name);
      } else {
        workspace_.unlink(found.directory, found.name);
      }
    });
    if (is_read_only) workspace_.set_attributes(found.directory, {.permissions = permissions});
  }

 private:
  struct Found {
    InodeId directory = no_inode;
    std::string name;
    InodeId id = no_inode;
  };

  InodeId find_directory(const Path& path) {
    if (!is_within(path, target_)) return no_inode;
    InodeId directory = root_inode;
    for (const Path& name : path == target_ ? Path() : path.lexically_relative(target_)) {
      const std::optional<InodeInfo> found = workspace_.lookup(directory, name.native());
      if (!found) return no_inode;
      directory = found->id;
    }
    return directory;
  }

  const Path& target_;
  Workspace& workspace_;
  const uint64_t device_;
  std::unordered_map<const SourceEntry*, Found> found_;
};

}  // namespace

std::vector<Path> source_targets(const CopyPlan& plan, SourceScope scope) {
  const Path destination_mount = mount_point_of(plan.destination.target);
  std::vector<Path> entries;
  for (const CopyItem& item : plan.items) {
    const auto [directory, name] = locate(item.source);
    const bool is_wanted = scope == SourceScope::all || mount_point_of(directory) != destination_mount;
    if (is_wanted && ::access(directory.c_str(), W_OK | X_OK) == 0) entries.push_back(directory / name);
  }
  std::vector<Path> targets;
  for (RemovalTarget& target : choose_removal_targets(std::move(entries)))
    targets.push_back(std::move(target.path));
  return targets;
}

void add_source_removals(const SourceTree& sources, const Path& target, Workspace& workspace) {
  RemovalStager stager(target, workspace);
  for (const SourceEntry& entry : sources) ignore_io_error([&] { stager.find(entry); });
  for (const SourceEntry& entry : boost::adaptors::reverse(sources))
    ignore_io_error([&] { stager.remove(entry); });
}

}  // namespace canny
