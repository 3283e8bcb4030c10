#include "stagers/common/file_queries.hpp"

#include <algorithm>
#include <utility>

#include "txn/base/error.hpp"
#include "txn/storage/storage.hpp"

namespace canny {

std::vector<std::string> list_names(const Descriptor& directory, std::string_view path) {
  std::vector<DirectoryItem> items;
  const int result = Storage::real().list(directory.get(), items);
  if (result < 0) throw IoError(-result, "list", path);
  std::vector<std::string> names;
  names.reserve(items.size());
  for (DirectoryItem& item : items) names.push_back(std::move(item.name));
  std::sort(names.begin(), names.end());
  return names;
}

Attributes stat_at(const Descriptor& directory, const std::string& name, std::string_view path,
                   Freshness freshness) {
  Attributes attributes;
  const int result = Storage::real().stat(directory.get(), name, freshness, attributes);
  if (result < 0) throw IoError(-result, "look at", path);
  return attributes;
}

std::string read_link_at(const Descriptor& directory, const std::string& name, std::string_view path) {
  std::string text;
  const int result = Storage::real().read_link(directory.get(), name, text);
  if (result < 0) throw IoError(-result, "read the link", path);
  return text;
}

}  // namespace canny
