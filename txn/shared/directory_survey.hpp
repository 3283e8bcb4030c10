// A survey lists and stats everything below a directory that a job writes to directly. It handles one level
// of the tree at a time. `shared` and `local` capture each derive a class, which says how the calls are made.
#pragma once

#include <deque>
#include <functional>
#include <string>

#include "txn/base/attributes.hpp"
#include "txn/base/basics.hpp"
#include "txn/storage/directory_cache.hpp"

namespace canny {

struct SurveyedEntry {
  size_t parent = 0;  // This and `top` are indices into DirectorySurvey::entries().
  size_t top = 0;     // This is the top-level entry that contains this entry, or is this entry.
  std::string name;
  Attributes attributes;   // The mode is 0 if the entry has disappeared or is inaccessible.
  bool is_listed = false;  // The entry is a directory, and the survey has all of its names.
};

class DirectorySurvey : Immovable {
 public:
  virtual ~DirectorySurvey() = default;

  // The first entry is the directory itself, and its top-level entries come next. Every entry comes after its
  // parent.
  [[nodiscard]] const std::deque<SurveyedEntry>& entries() const { return entries_; }
  [[nodiscard]] std::string path_of(size_t index) const;
  // Opens the directory that has this index. Any thread may call it.
  [[nodiscard]] DirectoryRef open(size_t index);
  // Calls `task` for each number below `count`, in any order and on any threads. The caller may use it for
  // further calls to the directory.
  virtual void for_each(size_t count, const std::function<void(size_t)>& task) = 0;

 protected:
  enum class Level { top, below };

  explicit DirectorySurvey(const DirectoryRef& directory) : cache_(0, directory) {}

  // Runs the whole survey. The constructor of the derived class calls this.
  void run();

  // Runs a step that makes calls for an entry. It may repeat the step, and decides which errors to ignore.
  virtual void attempt(Level level, const std::function<void()>& step) = 0;
  // Returns the names that the survey should have for this directory. This is part of a step.
  virtual std::vector<DirectoryItem> list(size_t index, const Directory& directory) = 0;
  // This is called once for each entry but the first, after its stat and before its listing.
  virtual void visit(size_t index) = 0;

 private:
  void list_level(size_t begin, size_t end);
  void stat(SurveyedEntry& entry);

  DirectoryCache cache_;
  std::deque<SurveyedEntry> entries_{SurveyedEntry{}};
};

}  // namespace canny
