// A map from inode ids to pointers or flags.
#pragma once

#include <array>
#include <map>
#include <utility>

#include "txn/base/basics.hpp"

namespace canny {

// Ids are consecutive, so they are stored in pages, which takes little more memory than an array. Unlike an
// array, the table shrinks again when a job has made and deleted many files.
//
// A value that converts to false means "no entry". The class does no locking of its own.
template <class Value>
class InodeTable {
 public:
  // Returns an empty value if the id has no entry.
  [[nodiscard]] const Value& find(InodeId id) const {
    static const Value none{};
    const auto page = pages_.find(id / page_length);
    return page == pages_.end() ? none : page->second.values.at(id % page_length);
  }

  // Adds or replaces an entry. The value must not be empty.
  void set(InodeId id, Value value) {
    Page& page = pages_[id / page_length];
    if (!std::exchange(page.values.at(id % page_length), std::move(value))) ++page.count;
  }

  // Removes an entry, and returns its value.
  Value take(InodeId id) {
    const auto page = pages_.find(id / page_length);
    if (page == pages_.end()) return {};
    Value value = std::exchange(page->second.values.at(id % page_length), {});
    if (value && --page->second.count == 0) pages_.erase(page);
    return value;
  }

  // Returns the lowest id after this one that has an entry, or no_inode if there is none.
  [[nodiscard]] InodeId next_after(InodeId id) const {
    for (auto page = pages_.lower_bound((id + 1) / page_length); page != pages_.end(); ++page) {
      const InodeId first = page->first * page_length;
      for (InodeId next = std::max(id + 1, first); next < first + page_length; ++next) {
        if (page->second.values.at(next - first)) return next;
      }
    }
    return no_inode;
  }

 private:
  static constexpr InodeId page_length = 64;

  struct Page {
    std::array<Value, page_length> values{};
    uint8_t count = 0;
  };

  std::map<InodeId, Page> pages_;
};

}  // namespace canny
