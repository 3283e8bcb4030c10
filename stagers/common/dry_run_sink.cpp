#include "stagers/common/dry_run_sink.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>
#include <climits>
#include <utility>

#include "stagers/common/file_queries.hpp"
#include "stagers/common/paths.hpp"
#include "txn/base/error.hpp"
#include "txn/base/object_url.hpp"

namespace canny {

DryRunSink::DryRunSink(Path target) : target_(std::move(target)) {
  if (is_object_url(target_.native())) {
    const Attributes empty{.mode = S_IFDIR | ACCESSPERMS, .uid = ::geteuid(), .gid = ::getegid()};
    add({.info = {.attributes = empty, .is_new = true}, .parent = root_inode});
    return;
  }
  if (::access(target_.c_str(), W_OK | X_OK) != 0) throw IoError(errno, "write in", target_.string());
  const Descriptor root = open_long_path(target_.string(), O_PATH);
  add({.info = {.attributes = stat_at(root, "", target_.string())}, .parent = root_inode});
}

std::vector<Output> DryRunSink::outputs() {
  std::vector<Output> outputs;
  for (const auto& [id, directory] : inodes_) {
    for (const auto& [name, state] : directory.names) {
      if (!state.is_changed || state.id == no_inode) continue;
      const Attributes& attributes = inode(state.id).info.attributes;
      outputs.push_back({.path = path_in(id, name),
                         .kind = state.existed ? OutputKind::changed : OutputKind::added,
                         .type = attributes.type(),
                         .size = attributes.size});
    }
  }
  std::sort(outputs.begin(), outputs.end(), [](const Output& a, const Output& b) { return a.path < b.path; });
  return outputs;
}

std::optional<InodeInfo> DryRunSink::lookup(InodeId directory, std::string_view name) {
  const InodeId id = find_dentry(directory, name).id;
  if (id == no_inode) return std::nullopt;
  return stat(id);
}

std::string DryRunSink::path_of(InodeId id) {
  std::vector<InodeId> chain;
  for (; id != root_inode; id = inode(id).parent) chain.push_back(id);
  std::string path;
  for (const InodeId step : boost::adaptors::reverse(chain)) {
    if (!path.empty()) path += '/';
    path += inode(step).name;
  }
  return path;
}

InodeInfo DryRunSink::make(InodeId directory, std::string_view name, const NewInode& what) {
  const Attributes attributes{.mode = what.mode & ~what.umask, .uid = ::geteuid(), .gid = ::getegid()};
  const InodeId id = add({.info = {.attributes = attributes, .is_new = true},
                          .parent = directory,
                          .name = std::string(name),
                          .link_text = what.link_text});
  set_dentry(directory, name, id);
  return stat(id);
}

void DryRunSink::link(InodeId id, InodeId directory, std::string_view name) {
  set_dentry(directory, name, id);
}

void DryRunSink::remove(InodeId directory, std::string_view name, const InodeInfo& removed) {
  if (removed.attributes.is_directory() && !is_empty(removed.id)) {
    throw IoError(ENOTEMPTY, "remove", path_in(directory, name));
  }
  set_dentry(directory, name, no_inode);
}

void DryRunSink::set_attributes(InodeId id, const AttributeChange& change) {
  if (change.permissions && (*change.permissions & S_IWUSR) != 0) inode(id).is_writable = true;
}

NewFile DryRunSink::create(InodeId directory, std::string_view name, const NewInode& what) {
  return {make(directory, name, what).id, std::nullopt};
}

void DryRunSink::write(const NewFile& file, uint64_t offset, std::string_view bytes) {
  resize(file, offset + bytes.size());
}

void DryRunSink::fill_from(const NewFile& file, SourceFile source) {
  // A dry run copies no data, but it must fail if the source cannot be opened.
  source.open();
  resize(file, source.size);
}

InodeId DryRunSink::add(Inode added) {
  const InodeId id = root_inode + inodes_.size();
  added.info.id = id;
  inodes_.emplace(id, std::move(added));
  return id;
}

InodeId DryRunSink::load(InodeId directory, std::string_view name) {
  const std::string path = (target_ / path_in(directory, name)).string();
  const Descriptor found = open_long_path(path, O_PATH | O_NOFOLLOW);
  if (!found && errno == ENOENT) return no_inode;
  if (!found) throw IoError(errno, "look at", path);
  const Attributes attributes = stat_at(found, "", path);
  return add(
      {.info = {.attributes = attributes},
       .parent = directory,
       .name = std::string(name),
       .link_text = attributes.is_symlink() ? read_link_at(found, "", path) : "",
       .is_writable = attributes.is_directory() && ::faccessat(found.get(), ".", W_OK | X_OK, 0) == 0});
}

DryRunSink::Dentry& DryRunSink::find_dentry(InodeId directory, std::string_view name) {
  if (name.size() > NAME_MAX) throw IoError(ENAMETOOLONG, "look at", path_in(directory, name));
  Inode& parent = inode(directory);
  if (const auto known = parent.names.find(name); known != parent.names.end()) return known->second;
  const InodeId id = parent.info.is_new ? no_inode : load(directory, name);
  return parent.names.emplace(name, Dentry{.id = id, .existed = id != no_inode}).first->second;
}

void DryRunSink::set_dentry(InodeId directory, std::string_view name, InodeId id) {
  if (!inode(directory).is_writable) throw IoError(EACCES, "write", path_in(directory, name));
  Dentry& state = find_dentry(directory, name);
  state.id = id;
  state.is_changed = true;
}

bool DryRunSink::is_empty(InodeId directory) {
  if (!inode(directory).info.is_new) {
    const std::string path = (target_ / path_of(directory)).string();
    const Descriptor opened = open_long_path(path, O_RDONLY | O_DIRECTORY);
    if (!opened) throw IoError(errno, "list", path);
    for (const std::string& name : list_names(opened, path)) {
      if (find_dentry(directory, name).id != no_inode) return false;
    }
  }
  const auto& names = inode(directory).names;
  return std::all_of(names.begin(), names.end(), [](const auto& name) { return name.second.id == no_inode; });
}

}  // namespace canny
