// A dry run: takes changes as a workspace would, and only reads the target.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "stagers/common/sink.hpp"
#include "txn/report.hpp"

namespace canny {

class Preview final : public Sink {
 public:
  // Throws if no transaction could write there.
  explicit Preview(Path target);

  // The names that would be added or replaced, by path.
  [[nodiscard]] std::vector<Output> outputs();

  std::optional<NodeInfo> lookup(NodeId directory, std::string_view name) override;
  NodeInfo stat(NodeId id) override { return node(id).info; }
  NodeId parent_of(NodeId directory) override { return node(directory).parent; }
  std::string read_link(NodeId id) override { return node(id).link_text; }
  std::string path_of(NodeId id) override;

  NodeInfo make(NodeId directory, std::string_view name, const NewNode& what) override;
  void link(NodeId id, NodeId directory, std::string_view name) override;
  void remove(NodeId directory, std::string_view name, const NodeInfo& removed) override;
  void set_attributes(NodeId id, const AttributeChange& change) override;

  NewFile create(NodeId directory, std::string_view name, const NewNode& what) override;
  NewFile rewrite(NodeId id) override { return {id, std::nullopt}; }
  void write(const NewFile& file, uint64_t offset, std::string_view bytes) override;
  void resize(const NewFile& file, uint64_t size) override { node(file.id).info.attributes.size = size; }
  void fill_from(const NewFile& file, SourceFile source) override;

 private:
  struct Name {
    NodeId id = no_node;
    bool existed = false;
    bool is_changed = false;
  };
  struct Node {
    NodeInfo info;
    NodeId parent = no_node;
    std::string name;
    std::string link_text;
    bool is_writable = true;
    std::map<std::string, Name, std::less<>> names;  // those looked up so far
  };

  Node& node(NodeId id) { return nodes_.at(id); }
  NodeId add(Node added);
  NodeId load(NodeId directory, std::string_view name);
  Name& entry(NodeId directory, std::string_view name);
  void rebind(NodeId directory, std::string_view name, NodeId id);
  bool is_empty(NodeId directory);

  Path target_;
  std::map<NodeId, Node> nodes_;
};

}  // namespace canny
