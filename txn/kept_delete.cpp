// Measures and deletes kept old versions. See kept.hpp.
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "txn/api/transaction_errors.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/exec/tree_walk.hpp"
#include "txn/kept.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/target_survey.hpp"
#include "txn/stored_internal.hpp"

namespace canny {
namespace {

// Returns null if the directory is gone, or if a name on the way could lead out of the target.
DirectoryRef find_parent(OpenTarget& target, const Path& path) {
  DirectoryRef directory = target.root_ref();
  for (const Path& name : path.parent_path()) {
    std::optional<Directory> next =
        is_path_component(name.native()) ? directory->find_directory(name.native()) : std::nullopt;
    if (!next) return nullptr;
    directory = std::make_shared<const Directory>(std::move(*next));
  }
  return directory;
}

// Returns the paths of the old versions that could not be moved to this directory.
std::vector<Path> paths_in_place(OpenTarget& target, const KeptName& name) {
  std::vector<Path> paths;
  if (name.entry != 0) return paths;
  retry_transient(target.options(), [&] {
    ignore_missing([&] {
      const std::string bytes =
          target.root().open_directory(name.text()).open_file(in_place_name, O_RDONLY).read_all();
      for (const Path path : decode_paths(bytes)) {
        const std::optional<KeptName> kept = KeptName::parse(path.filename().native());
        if (kept && kept->interval == name.interval) paths.push_back(path);
      }
    });
  });
  return paths;
}

std::vector<WalkRoot> roots_for(OpenTarget& target, const std::vector<Path>& paths) {
  std::vector<WalkRoot> roots;
  roots.reserve(paths.size());
  for (const Path& path : paths)
    roots.push_back(
        {[&target, path] { return find_parent(target, path); }, roots.size(), path.filename().native()});
  return roots;
}

uint64_t bytes_below(OpenTarget& target, const Path& path) {
  const DirectoryRef parent = find_parent(target, path);
  if (!parent) return 0;
  const TargetSurvey survey(target, parent, [&](const TargetSurvey&, size_t directory) {
    return directory == 0 ? std::optional(std::vector<DirectoryItem>{{path.filename().native()}})
                          : std::nullopt;
  });
  uint64_t bytes = 0;
  for (const SurveyedEntry& entry : survey.entries()) {
    // The bytes that a patch has destroyed lie between holes.
    if (entry.attributes.is_file())
      bytes += std::min(entry.attributes.size, entry.attributes.blocks * S_BLKSIZE);
  }
  return bytes;
}

uint64_t size_of_directory(OpenTarget& target, const KeptName& name) {
  const Directory directory = target.root().open_directory(name.text());
  std::string text;
  uint64_t bytes = 0;
  ignore_missing([&] { text = directory.open_file(kept_size_name, O_RDONLY).read_all(); });
  if (text.ends_with('\n') && std::from_chars(text.data(), &text.back(), bytes).ptr == &text.back())
    return bytes;
  bytes = bytes_below(target, name.text());
  for (const Path& path : paths_in_place(target, name)) bytes += bytes_below(target, path);
  ignore_io_error([&] {
    File file = directory.open_file(kept_size_name, O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
    file.write(0, fmt::format("{}\n", bytes));
    file.close();
  });
  return bytes;
}

void delete_all(OpenTarget& target, const std::vector<Path>& paths) {
  const std::vector<WalkEntry> leftovers =
      delete_trees(target, roots_for(target, paths), OnUnwritableDirectory::override);
  if (leftovers.empty()) return;
  const WalkEntry& first = leftovers.front();
  throw IoError(first.error, "remove",
                (target.options().path / first.path_from(paths[first.root_index].native())).native());
}

// The commit has not searched the trees that it kept. One may be the target of a transaction that has not
// ended.
void require_no_output_in(OpenTarget& target, const std::vector<Path>& paths) {
  std::vector<Problem> problems;
  for (const WalkEntry& found : search_trees(target, roots_for(target, paths), is_name_in_use)) {
    const Path path = target.options().path / found.path_from(paths[found.root_index].native());
    problems.push_back({path.parent_path().native(), "holds the output of another transaction"});
  }
  if (!problems.empty()) throw Conflict(std::move(problems));
}

void delete_kept(OpenTarget& target, const KeptVersions& kept) {
  std::vector<Path> in_place;
  std::vector<Path> tops;
  for (const KeptName& name : kept.names) {
    std::ranges::copy(paths_in_place(target, name), std::back_inserter(in_place));
    tops.emplace_back(name.text());
  }
  require_no_output_in(target, in_place);
  require_no_output_in(target, tops);

  // An undo renames each directory too, before it publishes anything. So only one of the two can go on.
  const Directory& root = target.root();
  for (size_t i = 0; i < tops.size(); ++i) {
    const KeptName& name = kept.names[i];
    if (name.entry != 0 || name.expiry == 0) continue;
    tops[i] = KeptName{name.interval}.text();
    retry_transient(target.options(), [&] { root.rename(name.text(), root, tops[i].native()); });
  }
  retry_transient(target.options(), [&] { root.sync(); });
  // Only the directories say where the single old versions are, so they go last.
  delete_all(target, in_place);
  for (const Path& path : in_place) {
    retry_transient(target.options(), [&] {
      if (const DirectoryRef parent = find_parent(target, path)) parent->sync();
    });
  }
  delete_all(target, tops);
}

}  // namespace

uint64_t size_of(const TargetOptions& options, const KeptVersions& kept) {
  const auto target = open_target_with_retries(options);
  uint64_t bytes = 0;
  for (const KeptName& name : kept.names) ignore_missing([&] { bytes += size_of_directory(*target, name); });
  return bytes;
}

std::vector<std::string> delete_expired(const TargetOptions& options, TargetContents contents) {
  // Most commands find nothing that has expired, and then make no call at all.
  std::set<std::string> candidates;
  for (const KeptName& name : contents.kept) {
    if (name.expiry <= Timestamp::now().seconds) candidates.insert(transaction_of_interval(name.interval));
  }
  std::erase_if(contents.kept, [&](const KeptName& name) {
    return !candidates.contains(transaction_of_interval(name.interval));
  });
  std::vector<KeptVersions> all;
  ignore_io_error([&] { all = kept_versions_in(options, contents); });

  std::vector<std::string> deleted;
  std::unique_ptr<OpenTarget> target;
  for (const KeptVersions& kept : all) {
    if (!kept.is_mine || !kept.has_expired()) continue;
    try {
      if (!target) target = open_target_with_retries(options);
      // The commit may be an undo that began in time, and whose process has died.
      if (target->root().at(std::string(lock_name)).exists()) break;
      // Another command may be doing the same.
      if (ignore_missing([&] { delete_kept(*target, kept); })) deleted.push_back(kept.id);
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      log::warning("cannot delete the old versions that {} has kept: {}", kept.id, error.what());
    }
  }
  return deleted;
}

void discard_kept(const TargetOptions& options, const KeptVersions& kept) {
  const auto target = open_target_with_retries(options);
  wait_for_commits(*target);
  delete_kept(*target, kept);
}

}  // namespace canny
