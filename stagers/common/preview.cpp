#include "stagers/common/preview.hpp"

#include <fcntl.h>

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>
#include <cerrno>
#include <climits>
#include <utility>

#include "stagers/common/listing.hpp"
#include "stagers/common/paths.hpp"

namespace canny {

Preview::Preview(Path target) : target_(std::move(target)) {
  if (::access(target_.c_str(), W_OK | X_OK) != 0) throw IoError(errno, "write in", target_.string());
  const Descriptor root = open_long_path(target_.string(), O_PATH);
  add({.info = {.attributes = attributes_of(root, "", target_.string())}, .parent = root_node});
}

std::vector<Output> Preview::outputs() {
  std::vector<Output> outputs;
  for (const auto& [id, directory] : nodes_) {
    for (const auto& [name, state] : directory.names) {
      if (!state.is_changed || state.id == no_node) continue;
      const Attributes& attributes = node(state.id).info.attributes;
      outputs.push_back({.path = path_in(id, name),
                         .kind = state.existed ? OutputKind::changed : OutputKind::added,
                         .type = attributes.type(),
                         .size = attributes.size});
    }
  }
  std::sort(outputs.begin(), outputs.end(), [](const Output& a, const Output& b) { return a.path < b.path; });
  return outputs;
}

std::optional<NodeInfo> Preview::lookup(NodeId directory, std::string_view name) {
  const NodeId id = entry(directory, name).id;
  if (id == no_node) return std::nullopt;
  return stat(id);
}

std::string Preview::path_of(NodeId id) {
  std::vector<NodeId> chain;
  for (; id != root_node; id = node(id).parent) chain.push_back(id);
  std::string path;
  for (const NodeId step : boost::adaptors::reverse(chain)) {
    if (!path.empty()) path += '/';
    path += node(step).name;
  }
  return path;
}

NodeInfo Preview::make(NodeId directory, std::string_view name, const NewNode& what) {
  const Attributes attributes{.mode = what.mode & ~what.umask, .uid = ::geteuid(), .gid = ::getegid()};
  const NodeId id = add({.info = {.attributes = attributes, .is_new = true},
                         .parent = directory,
                         .name = std::string(name),
                         .link_text = what.link_text});
  rebind(directory, name, id);
  return stat(id);
}

void Preview::link(NodeId id, NodeId directory, std::string_view name) { rebind(directory, name, id); }

void Preview::remove(NodeId directory, std::string_view name, const NodeInfo& removed) {
  if (removed.attributes.is_directory() && !is_empty(removed.id)) {
    throw IoError(ENOTEMPTY, "remove", path_in(directory, name));
  }
  rebind(directory, name, no_node);
}

void Preview::set_attributes(NodeId id, const AttributeChange& change) {
  if (change.permissions && (*change.permissions & S_IWUSR) != 0) node(id).is_writable = true;
}

NewFile Preview::create(NodeId directory, std::string_view name, const NewNode& what) {
  return {make(directory, name, what).id, std::nullopt};
}

void Preview::write(const NewFile& file, uint64_t offset, std::string_view bytes) {
  resize(file, offset + bytes.size());
}

void Preview::fill_from(const NewFile& file, SourceFile source) {
  source.open();
  resize(file, source.size);
}

NodeId Preview::add(Node added) {
  const NodeId id = root_node + nodes_.size();
  added.info.id = id;
  nodes_.emplace(id, std::move(added));
  return id;
}

NodeId Preview::load(NodeId directory, std::string_view name) {
  const std::string path = (target_ / path_in(directory, name)).string();
  const Descriptor found = open_long_path(path, O_PATH | O_NOFOLLOW);
  if (!found && errno == ENOENT) return no_node;
  if (!found) throw IoError(errno, "look at", path);
  const Attributes attributes = attributes_of(found, "", path);
  return add(
      {.info = {.attributes = attributes},
       .parent = directory,
       .name = std::string(name),
       .link_text = attributes.is_symlink() ? link_text_of(found, "", path) : "",
       .is_writable = attributes.is_directory() && ::faccessat(found.get(), ".", W_OK | X_OK, 0) == 0});
}

Preview::Name& Preview::entry(NodeId directory, std::string_view name) {
  if (name.size() > NAME_MAX) throw IoError(ENAMETOOLONG, "look at", path_in(directory, name));
  Node& parent = node(directory);
  if (const auto known = parent.names.find(name); known != parent.names.end()) return known->second;
  const NodeId id = parent.info.is_new ? no_node : load(directory, name);
  return parent.names.emplace(name, Name{.id = id, .existed = id != no_node}).first->second;
}

void Preview::rebind(NodeId directory, std::string_view name, NodeId id) {
  if (!node(directory).is_writable) throw IoError(EACCES, "write", path_in(directory, name));
  Name& state = entry(directory, name);
  state.id = id;
  state.is_changed = true;
}

bool Preview::is_empty(NodeId directory) {
  if (!node(directory).info.is_new) {
    const std::string path = (target_ / path_of(directory)).string();
    const Descriptor opened = open_long_path(path, O_RDONLY | O_DIRECTORY);
    if (!opened) throw IoError(errno, "list", path);
    for (const std::string& name : names_in(opened, path)) {
      if (entry(directory, name).id != no_node) return false;
    }
  }
  const auto& names = node(directory).names;
  return std::all_of(names.begin(), names.end(), [](const auto& name) { return name.second.id == no_node; });
}

}  // namespace canny
