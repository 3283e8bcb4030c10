#include "stagers/copy/move.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "stagers/common/file_queries.hpp"
#include "stagers/common/paths.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"
#include "txn/kept.hpp"

namespace canny {
namespace {

// An open source directory. If the directory is read-only and the user may change its mode, it is writable
// until this object is destroyed.
class OpenedDirectory : Immovable {
 public:
  OpenedDirectory(const SourceEntry& entry, const std::string& path)
      : entry_(entry), opened_(entry.open_as(path)) {
    const Attributes attributes = stat_at(opened_, "", entry.name());
    if ((attributes.mode & S_IWUSR) == 0 &&
        ::fchmod(opened_.get(), attributes.permissions() | S_IWUSR) == 0) {
      original_mode_ = attributes.permissions();
    }
  }
  ~OpenedDirectory() {
    if (original_mode_) ::fchmod(opened_.get(), *original_mode_);
  }

  [[nodiscard]] const SourceEntry* entry() const { return &entry_; }
  [[nodiscard]] const Descriptor& descriptor() const { return opened_; }

 private:
  const SourceEntry& entry_;
  Descriptor opened_;
  std::optional<uint32_t> original_mode_;
};

// Returns a path to the operand that has no symlink and no `..` before its last name, if there is one.
std::string direct_path_of(const std::string& operand) {
  const std::string_view name = last_component(operand);
  try {
    if (!is_path_component(name)) return (canonical_directory(operand) / ".").string();
    const auto start = static_cast<size_t>(name.data() - operand.data());
    if (start == 0) return operand;
    return (canonical_directory(operand.substr(0, start)) / operand.substr(start)).string();
  } catch (const IoError&) {
    return operand;
  }
}

// Old versions that --keep-old has kept in a directory go with it, as they do with `canny rm`. Returns false
// if the directory has anything else.
bool discard_kept_in(const Path& directory) {
  try {
    const TargetOptions target{.path = resolve(directory)};
    const std::vector<DirectoryItem> items = Directory::open(Storage::real(), target.path).list();
    if (!std::ranges::all_of(
            items, [](const DirectoryItem& item) { return KeptName::parse(item.name).has_value(); }))
      return false;
    for (const KeptVersions& kept : kept_versions_in(target, list_target(target, FollowTargets::no))) {
      if (!kept.is_mine) return false;
      discard_kept(target, kept);
      log::warning("the removal of {} includes the old versions that {} has kept there",
                   escape(directory.native()), kept.id);
    }
    return true;
  } catch (const Error& error) {
    log::debug("{}", error.what());
    return false;
  }
}

// Removes source entries, children before their parents, and collects the entries that it has to leave.
class SourceRemover {
 public:
  // The path of one operand may lead through another, as with `link/file` and `link`. So all paths are
  // resolved before anything is removed.
  explicit SourceRemover(const SourceTree& sources) {
    for (const SourceEntry& entry : sources) {
      if (entry.parent() == nullptr) operand_paths_.emplace(&entry, direct_path_of(entry.name()));
    }
  }

  void remove(const SourceEntry& entry) {
    if (directories_to_keep_.contains(&entry)) {
      keep_parent_of(entry);
      return;
    }
    try {
      if (entry.parent() == nullptr) {
        remove_operand(entry);
      } else {
        if (!directory_ || directory_->entry() != entry.parent()) {
          directory_.emplace(*entry.parent(), resolved_path_of(*entry.parent()));
        }
        remove_from(directory_->descriptor(), entry.name(), entry);
      }
    } catch (const IoError& error) {
      if (error.code() != ENOENT) report(entry, describe_errno(error.code()));
    }
  }

  void report(const SourceEntry& entry, std::string reason) {
    leftovers_.push_back({entry.path(), std::move(reason)});
    keep_parent_of(entry);
  }

  std::vector<Problem> take_leftovers() { return std::move(leftovers_); }

 private:
  // The parent of an entry that stays must stay too, and needs no report of its own.
  void keep_parent_of(const SourceEntry& entry) { directories_to_keep_.insert(entry.parent()); }

  [[nodiscard]] std::string resolved_path_of(const SourceEntry& entry) const {
    const SourceEntry* operand = &entry;
    while (operand->parent() != nullptr) operand = operand->parent();
    const std::string& start = operand_paths_.at(operand);
    return operand == &entry ? start : start + '/' + entry.path().substr(operand->name().size());
  }

  void remove_operand(const SourceEntry& entry) {
    if (!is_path_component(last_component(entry.name()))) return;
    const std::string& path = operand_paths_.at(&entry);
    remove_from(open_start_directory(path), path, entry);
  }

  void remove_from(const Descriptor& directory, const std::string& name, const SourceEntry& entry) {
    if (!entry.is_unchanged(stat_at(directory, name, name))) {
      report(entry, "it changed after it was copied");
      return;
    }
    if (::unlinkat(directory.get(), name.c_str(), entry.is_directory() ? AT_REMOVEDIR : 0) == 0) return;
    if (errno != ENOTEMPTY) throw IoError(errno, "remove", name);
    if (discard_kept_in(resolved_path_of(entry)) &&
        ::unlinkat(directory.get(), name.c_str(), AT_REMOVEDIR) == 0)
      return;
    report(entry, "it holds entries that were not copied");
  }

  std::map<const SourceEntry*, std::string> operand_paths_;
  std::optional<OpenedDirectory> directory_;  // The parent of the latest entry stays open for its siblings.
  std::set<const SourceEntry*> directories_to_keep_;
  std::vector<Problem> leftovers_;
};

}  // namespace

std::vector<Problem> remove_sources(const SourceTree& sources, const std::atomic<bool>& cancel) {
  SourceRemover remover(sources);
  for (const SourceEntry& entry : boost::adaptors::reverse(sources)) {
    if (!cancel) {
      remover.remove(entry);
    } else if (entry.parent() == nullptr) {
      if (stat_if_exists(entry.name(), AT_SYMLINK_NOFOLLOW)) remover.report(entry, "interrupted");
    }
  }
  return remover.take_leftovers();
}

std::vector<Problem> remaining_sources(const SourceTree& sources) {
  // A directory that the user named as `dir/.` stays, so its children count instead.
  const auto stays = [](const SourceEntry& entry) {
    return entry.parent() == nullptr && !is_path_component(last_component(entry.name()));
  };
  std::vector<Problem> remaining;
  for (const SourceEntry& entry : sources) {
    const bool is_top = entry.parent() == nullptr ? !stays(entry) : stays(*entry.parent());
    if (is_top && stat_if_exists(entry.path(), AT_SYMLINK_NOFOLLOW))
      remaining.push_back({entry.path(), "some of it has changed, or could not be removed and kept"});
  }
  return remaining;
}

}  // namespace canny
