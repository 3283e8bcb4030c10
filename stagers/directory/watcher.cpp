#include "stagers/directory/watcher.hpp"

#include <fmt/core.h>
#include <sys/inotify.h>

#include <array>
#include <cerrno>

#include "stagers/directory/trusted_times.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"
#include "txn/base/log.hpp"

namespace canny::directory {

Watcher::Watcher(const Directory& root, InodeKey key) : inotify_(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
  if (!inotify_) log::debug("no inotify, so only surveys find the output: {}", describe_errno(errno));
  watch(root, key);
  for (auto& [directory, since] : watched_since_) since = {};
}

// IN_MODIFY would cost the job an event for each write. The periodic survey finds a file that is growing.
void Watcher::watch(const Directory& directory, InodeKey key) {
  if (!inotify_ || watched_since_.contains(key) || directories_.size() >= tuning::max_local_watches) return;
  constexpr uint32_t events = IN_CREATE | IN_DELETE | IN_MOVE | IN_CLOSE_WRITE | IN_ATTRIB | IN_EXCL_UNLINK;
  const int watch =
      ::inotify_add_watch(inotify_.get(), fmt::format("/proc/self/fd/{}", directory.fd()).c_str(), events);
  if (watch >= 0 && directories_.try_emplace(watch, key).second) watched_since_[key] = Timestamp::now();
}

std::vector<Hint> Watcher::take_hints() {
  std::vector<Hint> hints;
  alignas(inotify_event) std::array<char, 64 * kib> buffer;  // NOLINT(*-member-init): read() fills it
  // A job may make events faster than they are read.
  while (inotify_ && hints.size() < tuning::max_local_hints) {
    const Timestamp now = file_system_clock();
    const ssize_t filled = ::read(inotify_.get(), buffer.data(), buffer.size());
    if (filled <= 0) {
      last_read_ = now;
      break;
    }
    for (size_t at = 0; at < static_cast<size_t>(filled);) {
      const auto& event = *reinterpret_cast<const inotify_event*>(&buffer.at(at));
      handle(event, hints);
      at += sizeof event + event.len;
    }
  }
  return hints;
}

void Watcher::handle(const inotify_event& event, std::vector<Hint>& hints) {
  if ((event.mask & IN_Q_OVERFLOW) != 0) {
    log::debug("inotify has lost events");
    last_loss_ = Timestamp::now();
  }
  const auto directory = directories_.find(event.wd);
  if (directory == directories_.end()) return;
  if ((event.mask & IN_IGNORED) != 0) {
    watched_since_.erase(directory->second);
    directories_.erase(directory);
    return;
  }
  if (event.len == 0) return;

  Hint hint{directory->second, static_cast<const char*>(event.name),
            (event.mask & (IN_CREATE | IN_ISDIR)) == (IN_CREATE | IN_ISDIR)};
  if (hint.is_new_directory || (event.mask & IN_CLOSE_WRITE) != 0) closes_.push_back({hint, last_read_});
  if (closes_.size() > tuning::local_close_history) closes_.pop_front();
  if ((event.mask & IN_MOVED_FROM) != 0) {
    moved_from_ = hint;
    move_cookie_ = event.cookie;
  }
  if ((event.mask & IN_MOVED_TO) != 0 && event.cookie == move_cookie_) follow_rename(hint);
  const bool is_repeated = !hints.empty() && !hint.is_new_directory && hints.back().name == hint.name &&
                           hints.back().directory == hint.directory;
  if (!is_repeated) hints.push_back(std::move(hint));
}

void Watcher::follow_rename(const Hint& to) {
  for (CloseEvent& close : closes_) {
    if (close.directory != moved_from_.directory || close.name != moved_from_.name) continue;
    close.directory = to.directory;
    close.name = to.name;
  }
}

bool Watcher::has_watched_since(InodeKey directory, Timestamp time) const {
  const auto watched = watched_since_.find(directory);
  return watched != watched_since_.end() && watched->second < time && last_loss_ < time;
}

}  // namespace canny::directory
