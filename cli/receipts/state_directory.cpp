#include "cli/receipts/state_directory.hpp"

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

StateDirectory::StateDirectory(const Path& path)
    : directory_(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {}

StateDirectory StateDirectory::make(const Path& path) {
  if (StateDirectory directory(path); directory) return directory;
  Path prefix;
  for (const Path& component : path) ::mkdir((prefix /= component).c_str(), S_IRWXU);
  return StateDirectory(path);
}

std::vector<std::string> StateDirectory::names() const {
  std::vector<DirectoryItem> items;
  std::vector<std::string> result;
  if (Storage::real().list(open(".").get(), items) < 0) return result;
  for (DirectoryItem& item : items) result.push_back(std::move(item.name));
  std::ranges::sort(result);
  return result;
}

Descriptor StateDirectory::open(const std::string& name) const {
  return Descriptor(::openat(directory_.get(), name.c_str(), O_RDONLY | O_CLOEXEC));
}

bool StateDirectory::write(const std::string& name, std::string_view bytes) const {
  const int directory = directory_.get();
  const std::string temporary_name = fmt::format("{}.{}.draft", name, new_transaction_id());
  Descriptor file(::openat(directory, temporary_name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                           S_IRUSR | S_IWUSR));
  if (file && write_all(file.get(), bytes) && ::close(file.release()) == 0 &&
      ::renameat(directory, temporary_name.c_str(), directory, name.c_str()) == 0) {
    return true;
  }
  log::debug("cannot keep the record {}: {}", escape(name), describe_errno(errno));
  remove(temporary_name);
  return false;
}

uint64_t StateDirectory::append(const std::string& name, std::string_view bytes) const {
  const Descriptor file(
      ::openat(directory_.get(), name.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (file && write_all(file.get(), bytes)) return static_cast<uint64_t>(::lseek(file.get(), 0, SEEK_CUR));
  log::debug("cannot add to the record {}: {}", escape(name), describe_errno(errno));
  return 0;
}

void StateDirectory::remove(const std::string& name) const { ::unlinkat(directory_.get(), name.c_str(), 0); }

}  // namespace canny
