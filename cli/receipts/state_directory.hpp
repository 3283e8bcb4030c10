// Reads and writes the small files in one directory below $XDG_STATE_HOME/canny.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// Only the user can access the directory. It may be missing or unwritable, and that is no error: a missing
// directory looks empty, and write() returns false.
class StateDirectory {
 public:
  StateDirectory() = default;
  explicit StateDirectory(const Path& path);
  static StateDirectory make(const Path& path);

  explicit operator bool() const { return static_cast<bool>(directory_); }

  // Returns the names of the files, sorted.
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] Descriptor open(const std::string& name) const;
  // Replaces the file atomically, so a reader sees the old or the new content. Nothing is synced. Returns
  // false on failure.
  [[nodiscard]] bool write(const std::string& name, std::string_view bytes) const;
  // Appends to the file, which may be missing. Returns its new size, or 0 on failure.
  [[nodiscard]] uint64_t append(const std::string& name, std::string_view bytes) const;
  void remove(const std::string& name) const;

 private:
  Descriptor directory_;
};

}  // namespace canny
