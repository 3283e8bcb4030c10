// Finds an entry in the record of what a commit has published.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "txn/format/kept_files.hpp"

namespace canny {

// Each function returns null if the record has no such entry, or if there is no record.
class PublishedIndex {
 public:
  explicit PublishedIndex(const std::optional<Published>& published) {
    if (!published) return;
    target_ = published->entries.data();
    for (const PublishedEntry& entry : published->entries) {
      if (&entry != target_ && entry.parent < published->entries.size())
        children_[{&published->entries[entry.parent], entry.name}] = &entry;
    }
  }

  [[nodiscard]] const PublishedEntry* target() const { return target_; }
  [[nodiscard]] const PublishedEntry* find(const PublishedEntry* directory, std::string_view name) const {
    const auto found = children_.find({directory, name});
    return found == children_.end() ? nullptr : found->second;
  }

 private:
  const PublishedEntry* target_ = nullptr;
  std::map<std::pair<const PublishedEntry*, std::string_view>, const PublishedEntry*> children_;
};

}  // namespace canny
