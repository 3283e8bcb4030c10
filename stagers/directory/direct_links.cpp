#include "stagers/directory/direct_links.hpp"

#include <fcntl.h>

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>
#include <unordered_set>
#include <utility>

#include "stagers/directory/attribute_feed.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/id_map.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"
#include "txn/exec/retry.hpp"
#include "txn/shared/shared_directory.hpp"
#include "txn/shared/shared_directory_scan.hpp"
#include "txn/storage/storage.hpp"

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

// The owner keeps all permissions until the commit, so that canny can add links.
void copy_attributes(const Directory& from, const Directory& to) {
  Attributes wanted = from.metadata().stat(Freshness::fresh);
  const Xattrs xattrs = read_job_xattrs(from.metadata(), wanted.mode, Place::target);
  wanted.mode |= S_IRWXU;
  const Attributes found = to.metadata().stat(Freshness::fresh);
  AttributeChange change =
      difference(found, read_job_xattrs(to.metadata(), found.mode, Place::target), wanted, xattrs);
  if (change.empty()) return;
  change.permissions = wanted.permissions();
  to.metadata().apply_if_permitted(std::move(change));
  to.sync();
}

void update_directory(OpenTarget& target, const Path& path, const Directory& own) {
  retry_transient(target.options(), [&] {
    const std::optional<Directory> parent = find_parent(target.root(), path);
    if (!parent) return;
    if (const auto real = parent->find_directory(path.filename().native())) copy_attributes(own, *real);
  });
}

void remove_if_empty(OpenTarget& target, const Path& path) {
  const std::string name = path.filename().native();
  retry_transient(target.options(), [&] {
    const std::optional<Directory> parent = find_parent(target.root(), path);
    const std::optional<Directory> real = parent ? parent->find_directory(name) : std::nullopt;
    if (!real || !real->list().empty()) return;
    parent->remove_directory(name);
    parent->sync();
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
  // The checkpoint publishes these directories, so later changes to them belong to the transaction.
  made_directories_.clear();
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
  follow_directories(survey, job);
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
  const bool is_complete = has_seen_everything(survey);
  InodeKeys found;
  for (const auto& [path, index] : files) found.insert(key_at(survey, index));
  for (auto each = links_.begin(); each != links_.end();) {
    auto& [path, link] = *each;
    // Even a survey with gaps shows that another file has taken a name.
    const bool is_missed = !found.contains(link.key) && (is_complete || files.contains(path));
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
      InodeKey key = key_at(survey, index);
      // Directory::link() would not tell whether this call has made the name.
      Storage& storage = Storage::or_real(target_.options().storage);
      if (storage.link(survey.open(entry.parent)->fd(), entry.name, real.fd(), entry.name) == 0) {
        // The job may have replaced the file since the survey.
        retry_transient(target_.options(),
                        [&] { key.number = real.at(entry.name).stat(Freshness::fresh).inode_number; });
      } else if (!has_inode(real, entry.name, key)) {
        continue;
      }
      links_[path] = {key};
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

// The commit merges the job's directory into the real one, and gives that no group or ACL.
void DirectLinks::follow_directories(DirectorySurvey& survey, JobState job) {
  if (made_directories_.empty()) return;
  Files found;
  for (size_t i = 1; i < survey.entries().size(); ++i) {
    if (survey.entries()[i].attributes.is_directory()) found.emplace(survey.path_of(i), i);
  }
  const bool shows_removals = job == JobState::ended && has_seen_everything(survey);
  for (auto& [path, copied_at] : boost::adaptors::reverse(made_directories_)) {
    const auto own = found.find(path);
    try {
      if (own == found.end()) {
        if (shows_removals) remove_if_empty(target_, path);
        continue;
      }
      const Timestamp changed = survey.entries()[own->second].attributes.changed;
      if (job == JobState::running && changed == copied_at) continue;
      update_directory(target_, path, *survey.open(own->second));
      copied_at = changed;
    } catch (const IoError& error) {
      if (job == JobState::ended)
        log::warning("{} may differ from the job's: {}", escape(path), error.what());
    }
  }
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
void DirectLinks::move_out(DirectorySurvey& survey, const std::string& path, size_t index) {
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
Directory DirectLinks::make_on_target(DirectorySurvey& survey, size_t directory) {
  std::vector<size_t> path;
  for (size_t at = directory; at != 0; at = survey.entries()[at].parent) path.push_back(at);
  Directory real = target_.root().open_directory(".");
  for (const size_t index : boost::adaptors::reverse(path)) {
    const SurveyedEntry& entry = survey.entries()[index];
    if (!real.at(entry.name).exists()) {
      real.make_directory(entry.name, entry.attributes.permissions() | S_IRWXU);
      if (is_own(real.at(entry.name).stat())) made_directories_[survey.path_of(index)] = {};
      real.sync();
    }
    real = real.open_directory(entry.name);
    // No file may appear in a directory that is open to more people than the job's own.
    const auto made = made_directories_.find(survey.path_of(index));
    if (made == made_directories_.end() || made->second == entry.attributes.changed) continue;
    copy_attributes(*survey.open(index), real);
    made->second = entry.attributes.changed;
  }
  return real;
}

}  // namespace canny::directory
