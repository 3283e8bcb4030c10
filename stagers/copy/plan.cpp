#include "stagers/copy/plan.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <boost/filesystem/operations.hpp>
#include <cerrno>
#include <set>
#include <tuple>
#include <utility>

#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

bool is_directory(const std::optional<struct stat>& status) { return status && S_ISDIR(status->st_mode); }

struct stat source_status(const std::string& source) {
  const auto status = stat_if_exists(source, AT_SYMLINK_NOFOLLOW);
  if (!status) throw IoError(ENOENT, "copy", source);
  return *status;
}

// Returns the name that a copy of the path gets. It is empty for `dir/.`, `..` and `/`, which have no such
// name.
std::string copy_name_of(const std::string& path) {
  const std::string_view name = last_component(path);
  return is_path_component(name) ? std::string(name) : "";
}

bool is_same_file(const struct stat& source, const Path& path) {
  struct stat other {};
  return ::lstat(path.c_str(), &other) == 0 && other.st_dev == source.st_dev && other.st_ino == source.st_ino;
}

// Throws if the item would be copied onto itself, into itself, or to a name that canny reserves.
void check_no_overlap(const CopyItem& item, const Destination& destination) {
  const Path copy = destination.path() / item.name;
  const auto refuse = [&](std::string_view cause) {
    return Error(ErrorKind::usage,
                 fmt::format("cannot copy {} to {}: {}", escape(item.source), escape(copy.string()), cause));
  };
  const struct stat source = source_status(item.source);
  if (is_hidden_name(item.name)) throw refuse("canny keeps that name for itself");
  if (is_object_url(copy.native())) return;
  // A symlink must not replace the file that it points to.
  struct stat followed {};
  const bool leads_to_copy = ::stat(item.source.c_str(), &followed) == 0 && is_same_file(followed, copy);
  if (is_same_file(source, copy) || leads_to_copy) throw refuse("they are the same file");
  if (!S_ISDIR(source.st_mode)) return;
  for (Path above = destination.path(); !above.empty(); above = above.parent_path()) {
    if (is_same_file(source, above)) throw refuse("a directory cannot go into itself");
  }
}

// The device and the inode number of a directory.
using DirectoryId = std::pair<dev_t, ino_t>;

DirectoryId id_of_directory(const Path& path) {
  const struct stat status = source_status((path / ".").string());
  return {status.st_dev, status.st_ino};
}

// Returns the directory in which the item has the name of its copy. Returns nullopt if there is none, as for
// `link/`, which gives the name of a symlink to a copy of a directory.
std::optional<DirectoryId> directory_holding(const CopyItem& item) {
  const Path entry = item.source.substr(0, item.source.find_last_not_of('/') + 1);
  if (item.name.empty() || !is_same_file(source_status(item.source), entry)) return std::nullopt;
  return id_of_directory(entry.parent_path());
}

// Removes each item that another item already copies to the same place, however the two are spelled. Two hard
// links to one file are different sources, as they are for cp.
void drop_repeated_items(std::vector<CopyItem>& items) {
  std::set<DirectoryId> merged_directories;
  for (const CopyItem& item : items) {
    if (item.name.empty()) merged_directories.insert(id_of_directory(item.source));
  }
  std::set<std::tuple<std::string, dev_t, ino_t, std::optional<DirectoryId>>> seen;
  std::vector<CopyItem> kept;
  for (CopyItem& item : items) {
    const struct stat source = source_status(item.source);
    const auto holder = directory_holding(item);
    // A directory has no hard links, so its inode alone identifies it.
    const bool is_first =
        seen.emplace(item.name, source.st_dev, source.st_ino, S_ISDIR(source.st_mode) ? std::nullopt : holder)
            .second;
    if (is_first && !(holder && merged_directories.contains(*holder))) {
      kept.push_back(std::move(item));
    } else {
      log::warning("the source {} is named more than once, and is copied once", escape(item.source));
    }
  }
  items = std::move(kept);
}

CopyPlan plan_into(const std::vector<std::string>& sources, const std::string& directory) {
  CopyPlan plan{Destination::find(directory), {}};
  for (const std::string& source : sources) plan.items.push_back({source, copy_name_of(source)});
  return plan;
}

bool is_empty_directory(const std::string& path) {
  boost::system::error_code unreadable;
  return boost::filesystem::is_empty(path, unreadable) && !unreadable;
}

// A bucket has no directories to test for, so only the spelling of the operands decides.
CopyPlan plan_to_object_store(const std::vector<std::string>& sources, const std::string& last,
                              LastOperandMeaning meaning) {
  ObjectUrl url = ObjectUrl::parse(last);
  const bool names_a_directory = last.ends_with('/') || url.prefix.empty();
  if (meaning == LastOperandMeaning::directory_or_name && (sources.size() > 1 || names_a_directory))
    return plan_into(sources, last);
  // A target is not an entry of its own transaction. So an empty directory is copied from the prefix above,
  // as a file is, and gets its marker.
  const bool is_tree = S_ISDIR(source_status(sources.front()).st_mode);
  if (is_tree && (names_a_directory || !is_empty_directory(sources.front())))
    return {Destination::find(last), {{sources.front(), ""}}};
  if (names_a_directory) throw IoError(EISDIR, "replace", last);
  const std::string name = copy_name_of(url.prefix);
  url.prefix = Path(url.prefix).parent_path().native();
  return {Destination::find(url.text()), {{sources.front(), name}}};
}

CopyPlan plan_to_file_system(const std::vector<std::string>& sources, const std::string& last,
                             LastOperandMeaning meaning) {
  require_local_path(last);
  const bool source_is_directory = S_ISDIR(source_status(sources.front()).st_mode);
  const auto existing = stat_if_exists(last, 0);
  const bool names_a_directory = last.ends_with('/') || copy_name_of(last).empty();
  if (meaning == LastOperandMeaning::directory_or_name &&
      (sources.size() > 1 || is_directory(existing) || (names_a_directory && !source_is_directory)))
    return plan_into(sources, last);
  if (source_is_directory && (is_directory(existing) || names_a_directory))
    return {Destination::find(last), {{sources.front(), ""}}};
  if (names_a_directory) throw IoError(EISDIR, "replace", last);
  return {Destination::find(Path(last).parent_path()), {{sources.front(), copy_name_of(last)}}};
}

}  // namespace

CopyPlan plan_copy(const std::vector<std::string>& sources, const std::string& last,
                   LastOperandMeaning meaning) {
  if (last.empty()) throw Error(ErrorKind::usage, "the destination is an empty string");
  if (meaning == LastOperandMeaning::name && sources.size() > 1)
    throw Error(ErrorKind::usage, "-T takes one source");
  for (const std::string& source : sources) require_local_path(source);

  CopyPlan plan = is_object_url(last) ? plan_to_object_store(sources, last, meaning)
                                      : plan_to_file_system(sources, last, meaning);
  for (const CopyItem& item : plan.items) check_no_overlap(item, plan.destination);
  if (plan.items.size() > 1) drop_repeated_items(plan.items);
  return plan;
}

}  // namespace canny
