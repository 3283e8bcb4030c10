#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// A private directory of small files, which may be missing or unwritable: then it is empty and stays so.
class RecordFolder {
 public:
  RecordFolder() = default;
  explicit RecordFolder(const Path& path);
  static RecordFolder make(const Path& path);

  explicit operator bool() const { return static_cast<bool>(directory_); }

  // Sorted.
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] Descriptor open(const std::string& name) const;
  // A reader finds the old file or the new one, but nothing is synced. False if it failed.
  [[nodiscard]] bool write(const std::string& name, std::string_view bytes) const;
  void remove(const std::string& name) const;

 private:
  Descriptor directory_;
};

}  // namespace canny
