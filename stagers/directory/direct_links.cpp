#include "stagers/directory/direct_links.hpp"

#include <fcntl.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "txn/api/tuning.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"
#include "txn/shared/shared_directory.hpp"
#include "txn/shared/shared_directory_scan.hpp"

namespace canny::directory {
namespace {

using InodeKeys = std::unordered_set<InodeKey, InodeKey::Hash>;

InodeKey key_at(const DirectorySurvey& survey, size_t index) {
  return InodeKey::of(survey.entries()[index].attributes);
}

bool has_inode(const Directory& directory, const std::string& name, InodeKey key) {
  const std::optional<Attributes> found = directory.at(name).find(Freshness::fresh);
  return found && found->inode_number == key.number;
}

// Follows no symlink. Returns nothing if a directory is missing.
std::optional<Directory> find_parent(const Directory& top, const Path& path) {
  std::optional<Directory> directory = top.open_directory(".");
  for (const Path& name : path.parent_path()) {
    if (directory) directory = directory->find_directory(name.native());
  }
  return directory;
}

bool has_seen_everything(const DirectorySurvey& survey) {
  return std::ranges::all_of(survey.entries(), [](const SurveyedEntry& entry) {
    return entry.attributes.mode != 0 && (entry.is_listed || !entry.attributes.is_directory());
  });
}

void append_file(const File& input, const File& output) {
  std::string bytes(tuning::file_copy_buffer_size, '\0');
  const uint64_t start = output.metadata().stat(Freshness::fresh).size;
  for (uint64_t at = 0;;) {
    const size_t count = input.read(at, bytes);
    if (count == 0) return;
    output.write(start + at, std::string_view(bytes).substr(0, count));
    at += count;
  }
}

}  // namespace

DirectLinks::DirectLinks(Transaction& transaction, Seed& seed, Filter is_direct)
    : transaction_(transaction),
      target_(transaction.target()),
      directory_(seed.directory()),
      is_direct_(std::move(is_direct)) {
  const MutexLock lock(mutex_);
  for (const auto& [id, directory] : seed.mirror().entries()) {
    for (const std::string& name : directory.logs) link_old_file(directory, name);
    for (const auto& [name, child] : directory.children) {
      std::string path = directory.location->path_of(name);
      if (child.entry->seen.is_file() && is_direct_(path)) copies_.insert(std::move(path));
    }
  }
  thread_ = start_thread([this] { run(); });
}

DirectLinks::~DirectLinks() {
  try {
    if (thread_.joinable()) finish();
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
}

void DirectLinks::link_old_file(const MirrorEntry& directory, const std::string& name) {
  const std::string path = directory.location->path_of(name);
  if (!is_direct_(path)) return;
  retry_transient(target_.options(), [&]() REQUIRES(mutex_) {
    const std::optional<Directory> real = find_parent(target_.root(), path);
    if (!real || !real->at(name).exists()) return;
    const Directory copy = find_parent(*directory_, path).value();
    if (!real->link(name, copy, name)) {
      throw Error(ErrorKind::usage,
                  "shared capture cannot make a hard link to the direct file " + escape(path),
                  "leave it out of --canny-direct, or use --canny-capture=per-node");
    }
    links_[path] = {InodeKey::of(copy.at(name).stat(Freshness::fresh))};
  });
}

void DirectLinks::run() {
  MutexLock lock(mutex_);
  Duration pause = tuning::direct_survey_interval;
  while (!wakeup_.wait_for(lock, pause, [this]() REQUIRES(mutex_) { return must_stop_; })) {
    const Clock::time_point start = Clock::now();
    try {
      SharedDirectoryScan survey(target_, directory_, SharedDirectoryScan::Purpose::list);
      update(survey, JobState::running);
    } catch (const std::exception& error) {
      log::debug("{}", error.what());
    }
    pause = std::max(tuning::direct_survey_interval, since(start) * tuning::direct_survey_pause_factor);
  }
}

void DirectLinks::stop() {
  {
    const MutexLock lock(mutex_);
    must_stop_ = true;
  }
  wakeup_.notify_all();
  thread_.join();
}

std::vector<bool> DirectLinks::follow(DirectorySurvey& survey) {
  const MutexLock lock(mutex_);
  std::vector<bool> is_direct(survey.entries().size());
  for (const auto& [path, index] : update(survey, JobState::ended)) is_direct[index] = true;
  return is_direct;
}

std::set<std::string> DirectLinks::directories() {
  const MutexLock lock(mutex_);
  std::set<std::string> paths;
  for (const auto& [file, index] : last_found_) {
    for (Path above = Path(file).parent_path(); !above.empty(); above = above.parent_path())
      paths.insert(above.native());
  }
  return paths;
}

void DirectLinks::finish() {
  stop();
  // A stale listing would lack a file that another node has just created.
  std::this_thread::sleep_for(directory_->cache_lifetime());
  const MutexLock lock(mutex_);
  SharedDirectoryScan survey(target_, directory_, SharedDirectoryScan::Purpose::list);
  for (const auto& [path, index] : update(survey, JobState::ended)) {
    try {
      move_out(survey, path, index);
    } catch (const IoError& error) {
      log::warning("{} stays in the transaction: {}", escape(path), error.what());
    }
  }
}

// Returns the direct files that the survey has found. Each rename may free the name that another one needs.
DirectLinks::Files DirectLinks::update(DirectorySurvey& survey, JobState job) {
  Files files = find_direct_files(survey);
  follow_removals(survey, files, job);
  for (bool has_changed = true; has_changed;) {
    has_changed = link_new_names(survey, files);
    has_changed = unlink_old_names(survey, files) || has_changed;
  }
  // A file that was renamed over an ordinary one must replace that in the commit.
  std::erase_if(files, [&](const auto& file) REQUIRES(mutex_) {
    return !links_.contains(file.first) && !is_direct_(file.first);
  });
  last_found_ = files;
  return files;
}

// A direct file stays direct under any name. Its link on the target keeps its inode number from being reused.
DirectLinks::Files DirectLinks::find_direct_files(const DirectorySurvey& survey) const {
  InodeKeys linked;
  for (const auto& [path, link] : links_) linked.insert(link.key);
  Files files;
  for (size_t i = 1; i < survey.entries().size(); ++i) {
    if (!survey.entries()[i].attributes.is_file()) continue;
    std::string path = survey.path_of(i);
    if (linked.contains(key_at(survey, i)) || (is_direct_(path) && !copies_.contains(path)))
      files.emplace(std::move(path), i);
  }
  return files;
}

// While the job runs, one survey may miss a file that is being moved.
void DirectLinks::follow_removals(const DirectorySurvey& survey, const Files& files, JobState job) {
  if (!has_seen_everything(survey)) return;
  InodeKeys found;
  for (const auto& [path, index] : files) found.insert(key_at(survey, index));
  for (auto each = links_.begin(); each != links_.end();) {
    auto& [path, link] = *each;
    const bool is_missed = !found.contains(link.key);
    const bool was_missed = std::exchange(link.was_missed, is_missed);
    if (!is_missed || (!was_missed && job == JobState::running)) {
      ++each;
      continue;
    }
    // Files that went with the whole directory must not count as removed by the job.
    transaction_.shared_directory()->require_existence();
    unlink_on_target(path, link.key);
    each = links_.erase(each);
  }
}

bool DirectLinks::link_new_names(DirectorySurvey& survey, const Files& files) {
  bool has_linked = false;
  for (const auto& [path, index] : files) {
    if (links_.contains(path)) continue;
    const SurveyedEntry& entry = survey.entries()[index];
    try {
      const Directory real = make_on_target(survey, entry.parent);
      if (!survey.open(entry.parent)->link(entry.name, real, entry.name) ||
          !has_inode(real, entry.name, key_at(survey, index)))
        continue;
      links_[path] = {key_at(survey, index)};
      transaction_.workspace().note_direct_change(path);
      has_linked = true;
    } catch (const IoError& error) {
      log::debug("{}", error.what());
    }
  }
  return has_linked;
}

// A renamed file loses its old name on the target only when it has the new one.
bool DirectLinks::unlink_old_names(const DirectorySurvey& survey, const Files& files) {
  const auto is_current = [&](const std::string& path, const Link& link) {
    return files.contains(path) && key_at(survey, files.at(path)) == link.key;
  };
  InodeKeys named;
  for (const auto& [path, link] : links_) {
    if (is_current(path, link)) named.insert(link.key);
  }
  return std::erase_if(links_, [&](const auto& each) {
           if (is_current(each.first, each.second) || !named.contains(each.second.key)) return false;
           unlink_on_target(each.first, each.second.key);
           return true;
         }) > 0;
}

void DirectLinks::unlink_on_target(const std::string& path, InodeKey key) const {
  const std::string name = Path(path).filename().native();
  retry_transient(target_.options(), [&] {
    const std::optional<Directory> real = find_parent(target_.root(), path);
    if (real && has_inode(*real, name, key)) real->unlink(name);
  });
  transaction_.workspace().note_direct_change(path);
}

// If the file has no link, somebody else has taken its name, or the file system has no hard links.
void DirectLinks::move_out(DirectorySurvey& survey, const std::string& path, size_t index) const {
  const SurveyedEntry& entry = survey.entries()[index];
  const DirectoryRef parent = survey.open(entry.parent);
  const Directory real = make_on_target(survey, entry.parent);
  File file = parent->open_own_file(entry.name, O_RDONLY);
  if (has_inode(real, entry.name, key_at(survey, index))) {
    file.sync();
  } else {
    transaction_.workspace().note_direct_change(path);
    File output = real.open_file(entry.name, O_WRONLY | O_CREAT | O_APPEND, entry.attributes.permissions());
    append_file(file, output);
    output.sync();
    output.close();
  }
  real.sync();
  file.close();  // NFS would keep a removed open file under a hidden name.
  const uint32_t permissions = survey.entries()[entry.parent].attributes.permissions();
  const bool is_read_only = (permissions & S_IWUSR) == 0;
  if (is_read_only) parent->metadata().set_permissions(permissions | S_IWUSR);
  parent->unlink(entry.name);
  if (is_read_only) parent->metadata().set_permissions(permissions);
}

// The commit merges the job's own directories into those that this creates.
Directory DirectLinks::make_on_target(const DirectorySurvey& survey, size_t directory) const {
  std::vector<const SurveyedEntry*> path;
  for (size_t at = directory; at != 0; at = survey.entries()[at].parent)
    path.push_back(&survey.entries()[at]);
  Directory real = target_.root().open_directory(".");
  for (; !path.empty(); path.pop_back()) {
    if (!real.at(path.back()->name).exists()) {
      real.make_directory(path.back()->name, path.back()->attributes.permissions() | S_IRWXU);
      real.sync();
    }
    real = real.open_directory(path.back()->name);
  }
  return real;
}

}  // namespace canny::directory
