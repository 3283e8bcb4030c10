#include "tests/unit/txn/test_environment.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>

#include <boost/filesystem/directory.hpp>
#include <boost/filesystem/operations.hpp>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>

#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"

namespace canny::test {
namespace {

namespace fs = boost::filesystem;

std::string without_transaction_id(std::string path) {
  constexpr std::string_view mark = ".conflict";
  if (const size_t at = path.find(mark); at != std::string::npos)
    path.erase(at + mark.size(), 1 + transaction_id_from(0).size());
  return path;
}

void act_as(uid_t user) {
  if (::getuid() == 0 && ::seteuid(user) != 0) throw std::runtime_error("cannot change the user");
  ::prctl(PR_SET_DUMPABLE, 1);  // Without this call, /proc/self would still belong to root.
}

Path new_test_directory() {
  constexpr uid_t nobody = 65534;
  act_as(nobody);
  return Path("/dev/shm") / ("canny-test-" + new_transaction_id());
}

// Calls `visit` for each entry below the directory, and enters a subdirectory only if `visit` returns true.
void walk(const Path& directory, const std::function<bool(const Path&)>& visit) {
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    if (visit(entry.path()) && fs::is_directory(fs::symlink_status(entry.path()))) walk(entry.path(), visit);
  }
}

void make_directories_accessible(const Path& top) {
  walk(top, [](const Path& path) {
    return !fs::is_directory(fs::symlink_status(path)) || ::chmod(path.c_str(), S_IRWXU) == 0;
  });
}

void remove_tree(const Path& top) {
  make_directories_accessible(top);
  fs::remove_all(top);
}

std::string bytes_of(const Path& file) {
  std::ostringstream bytes;
  bytes << std::ifstream(file.native()).rdbuf();
  return bytes.str();
}

std::string describe(const Path& path) {
  struct stat status {};
  ::lstat(path.c_str(), &status);
  std::string bytes;
  if (S_ISREG(status.st_mode)) bytes = bytes_of(path);
  if (S_ISLNK(status.st_mode)) bytes = fs::read_symlink(path).native();
  return fmt::format("{:o} {}{}", status.st_mode, bytes,
                     Timestamp::from(status.st_mtim) == fixed_mtime ? " timed" : "");
}

}  // namespace

TestEnvironment::TestEnvironment() : top(new_test_directory()) {
  ::umask(S_IWGRP | S_IWOTH);
  log::set_level(log::Level::silent);
  fs::create_directories(target);
  fs::create_directories(scratch);
}

TestEnvironment::~TestEnvironment() {
  remove_tree(top);
  act_as(0);
}

TargetOptions TestEnvironment::target_options(Storage& storage) const {
  return {.path = targets.front(),
          .workers = {.fixed = workers},
          .retry_timeout = retry_timeout,
          .lock_timeout = {},
          .storage = &storage};
}

TransactionOptions TestEnvironment::options(Storage& storage) const {
  return {.target = target_options(storage), .job = {.kind = "test"}, .writer = writer, .scratch = scratch};
}

std::vector<TransactionOptions> TestEnvironment::options_of_all(Storage& storage) const {
  std::vector<TransactionOptions> all;
  for (const Path& path : targets) all.emplace_back(options(storage)).target.path = path;
  return all;
}

std::vector<Recovery> TestEnvironment::recover_in(size_t index) const {
  return recover(options_of_all().at(index).target, Takeover::if_proven_dead);
}

std::vector<Recovery> TestEnvironment::recover_everywhere() const {
  std::vector<Recovery> all;
  for (size_t index = 0; index < targets.size(); ++index) {
    for (Recovery& recovery : recover_in(index)) all.push_back(std::move(recovery));
  }
  return all;
}

void TestEnvironment::put(const std::string& path, const std::string& bytes) const {
  fs::create_directories((target / path).parent_path());
  std::ofstream((target / path).native()) << bytes;
}

void TestEnvironment::erase_scratch() const {
  remove_tree(scratch);
  fs::create_directory(scratch);
}

void TestEnvironment::delete_hidden_name(size_t seed) const {
  std::vector<Path> names;
  walk(target, [&](const Path& path) {
    const std::string parent = path.parent_path().filename().native();
    const auto transaction = transaction_id_of(parent);
    if (is_hidden_name(path.filename().native()) ||
        (transaction && parent == manifest_directory_name(*transaction)))
      names.push_back(path);
    return true;
  });
  if (names.empty()) return;
  std::ranges::sort(names);
  const Path& chosen = names[std::mt19937(seed)() % names.size()];

  fs::create_directory(top / "deleted");
  size_t copies = 0;
  const auto keep_copy = [&](const Path& path) {
    if (fs::is_regular_file(fs::symlink_status(path)))
      fs::copy_file(path, top / "deleted" / std::to_string(++copies));
    return true;
  };
  keep_copy(chosen);
  if (fs::is_directory(fs::symlink_status(chosen))) {
    walk(chosen, keep_copy);
    ::chmod(chosen.c_str(), S_IRWXU);
    // If the parent directory is read-only, the name itself cannot be removed. That error is ignored.
    boost::system::error_code refused;
    make_directories_accessible(chosen);
    fs::remove_all(chosen, refused);
  } else {
    ::unlink(chosen.c_str());
  }
}

std::set<std::string> TestEnvironment::all_contents() const {
  std::set<std::string> contents;
  fs::create_directory(top / "deleted");
  for (const Path& directory : {target, top / "deleted"}) {
    walk(directory, [&](const Path& path) {
      if (fs::is_regular_file(fs::symlink_status(path))) contents.insert(bytes_of(path));
      return true;
    });
  }
  return contents;
}

Tree TestEnvironment::visible() const {
  Tree tree;
  walk(target, [&](const Path& path) {
    return !is_hidden_name(path.filename().native()) &&
           tree.emplace(without_transaction_id(path.native().substr(target.size() + 1)), describe(path))
               .second;
  });
  return tree;
}

std::vector<std::string> TestEnvironment::hidden() const {
  std::vector<std::string> paths;
  walk(target, [&](const Path& path) {
    if (is_hidden_name(path.filename().native())) paths.push_back(path.native().substr(target.size() + 1));
    return true;
  });
  return paths;
}

InodeId JobScript::id(const Path& path) const {
  InodeId id = root_inode;
  for (const Path& name : path) id = workspace_.lookup(id, name.native()).value().id;
  return id;
}

void JobScript::make(const Path& path, const NewInode& what) const {
  workspace_.make(id(path.parent_path()), path.filename().native(), what);
}

void JobScript::write(const Path& path, const std::string& bytes, Access access) const {
  const InodeId directory = id(path.parent_path());
  const std::optional<InodeInfo> found = workspace_.lookup(directory, path.filename().native());
  const OpenFile file =
      found ? workspace_.open(found->id, access)
            : workspace_.create(directory, path.filename().native(), {S_IFREG | 0644}, access);
  if (found && access == Access::write) workspace_.resize(file.id(), 0);
  file.write(workspace_.stat(file.id()).attributes.size, bytes);
  file.note_close();
}

void JobScript::write_at(const Path& path, uint64_t offset, const std::string& bytes) const {
  workspace_.open(id(path), Access::write).write(offset, bytes);
}

void JobScript::link(const Path& path, const Path& new_path) const {
  workspace_.link(id(path), id(new_path.parent_path()), new_path.filename().native());
}

void JobScript::rename(const Path& path, const Path& new_path, RenameMode mode) const {
  workspace_.rename(id(path.parent_path()), path.filename().native(), id(new_path.parent_path()),
                    new_path.filename().native(), mode);
}

void JobScript::remove(const Path& path) const {
  const bool is_directory = workspace_.stat(id(path)).attributes.is_directory();
  (workspace_.*(is_directory ? &Workspace::remove_directory : &Workspace::unlink))(id(path.parent_path()),
                                                                                   path.filename().native());
}

void JobScript::set(const Path& path, const AttributeChange& change) const {
  workspace_.set_attributes(id(path), change);
}

void JobScript::wait_for_shipper() const {
  for (Statistics now; (now = transaction_.statistics()).backlog_entries > 0 && now.shipping_error.empty();) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

}  // namespace canny::test
