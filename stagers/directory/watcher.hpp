// Watches the local directory with inotify. Its events are only hints: a new directory is not watched at
// once, the user may have no watches left, and the queue may overflow.
#pragma once

#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "stagers/directory/location.hpp"
#include "txn/base/descriptor.hpp"

struct inotify_event;

namespace canny::directory {

// Says that something has happened to a name.
struct Hint {
  InodeKey directory;
  std::string name;
  bool is_new_directory = false;
};

// Says that a file was closed after writing, or that a directory was made, in which files may have been
// closed unseen. The name follows later renames.
struct CloseEvent : Hint {
  Timestamp not_before;
};

// One thread at a time may use a watcher.
class Watcher {
 public:
  // Watches the local directory itself. The job must not have started yet.
  Watcher(const Directory& root, InodeKey key);

  // Watches the directory, if that is possible and has not been done.
  void watch(const Directory& directory, InodeKey key);
  // Returns the hints since the last call, in order. It does not wait.
  [[nodiscard]] std::vector<Hint> take_hints();

  // Returns the latest of such events, with the oldest first.
  [[nodiscard]] const std::deque<CloseEvent>& closes() const { return closes_; }
  // Returns true if the watcher has seen every event in the directory since this time.
  [[nodiscard]] bool has_watched_since(InodeKey directory, Timestamp time) const;

 private:
  void handle(const inotify_event& event, std::vector<Hint>& hints);
  void follow_rename(const Hint& to);

  Descriptor inotify_;
  std::unordered_map<int, InodeKey> directories_;  // The key is the watch descriptor.
  std::unordered_map<InodeKey, Timestamp, InodeKey::Hash> watched_since_;
  Timestamp last_loss_;
  Timestamp last_read_;
  std::deque<CloseEvent> closes_;
  Hint moved_from_;  // This and the cookie describe the first half of the latest rename.
  uint32_t move_cookie_ = 0;
};

}  // namespace canny::directory
