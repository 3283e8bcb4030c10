#include "cli/records/folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>

#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/storage/storage.hpp"

namespace canny {

RecordFolder::RecordFolder(const Path& path)
    : directory_(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {}

RecordFolder RecordFolder::make(const Path& path) {
  if (RecordFolder folder(path); folder) return folder;
  Path prefix;
  for (const Path& part : path) ::mkdir((prefix /= part).c_str(), S_IRWXU);
  return RecordFolder(path);
}

std::vector<std::string> RecordFolder::names() const {
  std::vector<DirectoryItem> items;
  std::vector<std::string> result;
  if (Storage::real().list(open(".").get(), items) < 0) return result;
  for (DirectoryItem& item : items) result.push_back(std::move(item.name));
  std::ranges::sort(result);
  return result;
}

Descriptor RecordFolder::open(const std::string& name) const {
  return Descriptor(::openat(directory_.get(), name.c_str(), O_RDONLY | O_CLOEXEC));
}

bool RecordFolder::write(const std::string& name, std::string_view bytes) const {
  const int directory = directory_.get();
  const std::string draft = fmt::format("{}.{}.draft", name, new_transaction_id());
  Descriptor file(
      ::openat(directory, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (file && write_all(file.get(), bytes) && ::close(file.release()) == 0 &&
      ::renameat(directory, draft.c_str(), directory, name.c_str()) == 0) {
    return true;
  }
  log::debug("cannot keep the record {}: {}", escape(name), describe_errno(errno));
  remove(draft);
  return false;
}

void RecordFolder::remove(const std::string& name) const { ::unlinkat(directory_.get(), name.c_str(), 0); }

}  // namespace canny
