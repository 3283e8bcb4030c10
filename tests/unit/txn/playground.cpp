#include "tests/unit/txn/playground.hpp"

#include <fmt/core.h>
#include <sys/prctl.h>

#include <boost/filesystem/operations.hpp>
#include <fstream>
#include <sstream>
#include <thread>

#include "txn/base/log.hpp"
#include "txn/base/names.hpp"

namespace canny::test {
namespace {

namespace fs = boost::filesystem;

void act_as(uid_t user) {
  if (::getuid() == 0 && ::seteuid(user) != 0) throw std::runtime_error("cannot change the user");
  ::prctl(PR_SET_DUMPABLE, 1);  // or /proc/self would stay root's
}

Path new_top() {
  constexpr uid_t nobody = 65534;
  act_as(nobody);
  return Path("/dev/shm") / ("canny-test-" + new_transaction_id());
}

void walk(const Path& directory, const std::function<bool(const Path&)>& enters) {
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    if (enters(entry.path()) && fs::is_directory(fs::symlink_status(entry.path())))
      walk(entry.path(), enters);
  }
}

void remove_tree(const Path& top) {
  walk(top, [](const Path& path) {
    return !fs::is_directory(fs::symlink_status(path)) || ::chmod(path.c_str(), S_IRWXU) == 0;
  });
  fs::remove_all(top);
}

std::string describe(const Path& path) {
  struct stat status {};
  ::lstat(path.c_str(), &status);
  std::ostringstream bytes;
  if (S_ISREG(status.st_mode)) bytes << std::ifstream(path.native()).rdbuf();
  if (S_ISLNK(status.st_mode)) bytes << fs::read_symlink(path).native();
  return fmt::format("{:o} {}{}", status.st_mode, bytes.str(),
                     Timestamp::from(status.st_mtim) == set_time ? " timed" : "");
}

}  // namespace

Playground::Playground() : top(new_top()) {
  ::umask(S_IWGRP | S_IWOTH);
  log::set_level(log::Level::silent);
  fs::create_directories(target);
  fs::create_directories(scratch);
}

Playground::~Playground() {
  remove_tree(top);
  act_as(0);
}

Target Playground::where(Storage& storage) const {
  return {.path = target,
          .workers = {.fixed = 1},
          .patience = patience,
          .lock_patience = {},
          .storage = &storage};
}

TransactionOptions Playground::options(Storage& storage) const {
  return {.target = where(storage), .job = {.kind = "test"}, .writer = Writer::tool, .scratch = scratch};
}

void Playground::put(const std::string& path, const std::string& bytes) const {
  fs::create_directories((target / path).parent_path());
  std::ofstream((target / path).native()) << bytes;
}

void Playground::erase_scratch() const {
  remove_tree(scratch);
  fs::create_directory(scratch);
}

Tree Playground::visible() const {
  Tree tree;
  walk(target, [&](const Path& path) {
    return !is_hidden(path.filename().native()) &&
           tree.emplace(path.native().substr(target.size() + 1), describe(path)).second;
  });
  return tree;
}

std::vector<std::string> Playground::hidden() const {
  std::vector<std::string> paths;
  walk(target, [&](const Path& path) {
    if (is_hidden(path.filename().native())) paths.push_back(path.native().substr(target.size() + 1));
    return true;
  });
  return paths;
}

NodeId Script::id(const Path& path) const {
  NodeId id = root_node;
  for (const Path& name : path) id = workspace_.lookup(id, name.native()).value().id;
  return id;
}

void Script::make(const Path& path, const NewNode& what) const {
  workspace_.make(id(path.parent_path()), path.filename().native(), what);
}

void Script::write(const Path& path, const std::string& bytes, Access access) const {
  const NodeId directory = id(path.parent_path());
  const std::optional<NodeInfo> found = workspace_.lookup(directory, path.filename().native());
  const OpenFile file =
      found ? workspace_.open(found->id, access)
            : workspace_.create(directory, path.filename().native(), {S_IFREG | 0644}, access);
  if (found && access == Access::write) workspace_.resize(file.id(), 0);
  file.write(workspace_.stat(file.id()).attributes.size, bytes);
  file.note_close();
}

void Script::write_at(const Path& path, uint64_t offset, const std::string& bytes) const {
  workspace_.open(id(path), Access::write).write(offset, bytes);
}

void Script::link(const Path& path, const Path& new_path) const {
  workspace_.link(id(path), id(new_path.parent_path()), new_path.filename().native());
}

void Script::rename(const Path& path, const Path& new_path, RenameMode mode) const {
  workspace_.rename(id(path.parent_path()), path.filename().native(), id(new_path.parent_path()),
                    new_path.filename().native(), mode);
}

void Script::remove(const Path& path) const {
  const bool is_directory = workspace_.stat(id(path)).attributes.is_directory();
  (workspace_.*(is_directory ? &Workspace::remove_directory : &Workspace::unlink))(id(path.parent_path()),
                                                                                   path.filename().native());
}

void Script::set(const Path& path, const AttributeChange& change) const {
  workspace_.set_attributes(id(path), change);
}

void Script::wait_for_shipper() const {
  for (Statistics now; (now = transaction_.statistics()).backlog_entries > 0 && now.trouble.empty();) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

}  // namespace canny::test
