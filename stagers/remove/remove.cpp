#include "stagers/remove/remove.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "stagers/common/mount_point.hpp"
#include "stagers/common/paths.hpp"
#include "stagers/common/removal_targets.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/paths.hpp"
#include "txn/stored.hpp"

namespace canny {
namespace {

struct Operand {
  Path path;  // This path is absolute, and only its last name can be a symlink.
  struct stat status {};
};

Error refusal(const std::string& operand, std::string_view cause, std::string hint = {}) {
  return {ErrorKind::usage, fmt::format("refusing to remove {}: {}", escape(operand), cause),
          std::move(hint)};
}

// Checks that the operand can be removed. Returns nullopt if it is missing and --force allows that.
std::optional<Operand> check_operand(const std::string& operand, const RemoveOptions& options) {
  const std::string name(last_component(operand));
  if (!operand.empty() && !is_path_component(name))
    throw refusal(operand, "`/`, `.` and `..` are never removed");
  if (is_hidden_name(name)) {
    throw refusal(operand, "it belongs to a transaction", "canny status says whose, and how to end it");
  }
  // lstat would follow a symlink if the path kept its trailing slashes.
  const std::string bare = operand.substr(0, operand.find_last_not_of('/') + 1);
  const activity::WatchedCall watched;
  Operand found;
  if (::lstat(bare.c_str(), &found.status) != 0) {
    if (options.force && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
    throw IoError(errno, "remove", operand);
  }
  const bool is_directory = S_ISDIR(found.status.st_mode);
  if (!is_directory && bare != operand) {
    // For rm, `file/` names nothing.
    if (options.force && !S_ISLNK(found.status.st_mode)) return std::nullopt;
    throw IoError(ENOTDIR, "remove", operand, "leave out the last slash");
  }
  if (is_directory && !options.recursive)
    throw refusal(operand, "it is a directory", "-r removes directories");

  const Path parent = Path(bare).parent_path();
  found.path = canonical_directory(parent.empty() ? "." : parent) / name;
  if (::access(found.path.parent_path().c_str(), W_OK | X_OK) != 0) throw IoError(errno, "remove", operand);
  if (is_mount_point(found.path)) throw refusal(operand, "it is a mount point");
  return found;
}

}  // namespace

std::vector<RemovalPlan> plan_removal(const std::vector<std::string>& operands,
                                      const RemoveOptions& options) {
  std::map<Path, Output> items;
  std::vector<Path> paths;
  for (const std::string& operand : operands) {
    require_local_path(operand);
    const std::optional<Operand> found = check_operand(operand, options);
    if (!found) continue;
    const struct stat& status = found->status;
    items[found->path] = {.kind = OutputKind::removed,
                          .type = status.st_mode & S_IFMT,
                          .size = S_ISREG(status.st_mode) ? static_cast<uint64_t>(status.st_size) : 0};
    paths.push_back(found->path);
  }
  std::vector<RemovalPlan> plans;
  for (const RemovalTarget& target : choose_removal_targets(std::move(paths))) {
    RemovalPlan& plan = plans.emplace_back(RemovalPlan{target.path});
    for (const Path& path : target.entries)
      plan.items.emplace_back(items.at(path)).path = path.lexically_relative(target.path).native();
  }
  if (plans.size() <= max_targets) return plans;
  throw Error(
      ErrorKind::usage,
      fmt::format("one transaction cannot remove all of these: they need {} targets, and it can have {}",
                  plans.size(), max_targets),
      "remove them with several commands");
}

void add_removals(const RemovalPlan& plan, Workspace& workspace) {
  for (const Output& item : plan.items) {
    const auto names = components(item.path);
    InodeId directory = root_inode;
    for (const std::string_view name : std::span(names).first(names.size() - 1)) {
      const auto found = workspace.lookup(directory, name);
      if (!found) throw IoError(ENOENT, "remove", item.path);
      directory = found->id;
    }
    // The call depends on the type in the plan. If a directory has replaced a file since then, unlink() fails
    // instead of removing the whole directory.
    if (S_ISDIR(item.type)) {
      workspace.remove_tree(directory, names.back());
    } else {
      workspace.unlink(directory, names.back());
    }
  }
}

CommitReport remove_one_by_one(const RemovalPlan& plan, TargetOptions target) {
  CommitReport report;
  for (const Output& item : plan.items) {
    const Path path(item.path);
    target.path = plan.target / path.parent_path();
    try {
      if (target.cancelled()) throw Cancelled();
      for (const Problem& leftover : remove_without_manifest(target, path.filename().string()).leftovers) {
        report.leftovers.push_back({(path.parent_path() / leftover.path).string(), leftover.reason});
      }
    } catch (const Error& error) {
      report.leftovers.push_back({item.path, error.what()});
    }
  }
  return report;
}

}  // namespace canny
