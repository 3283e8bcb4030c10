// Where `extract` and `cp` put entries: a transaction's workspace, or a preview of one.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "txn/workspace.hpp"

namespace canny {

// A regular file being filled. It ships when this is destroyed.
struct NewFile {
  NodeId id = no_node;
  std::optional<OpenFile> open;  // none in a preview
};

// The calls mean what they do in Workspace. For one thread.
class Sink : Immovable {
 public:
  virtual ~Sink() = default;

  virtual std::optional<NodeInfo> lookup(NodeId directory, std::string_view name) = 0;
  virtual NodeInfo stat(NodeId id) = 0;
  virtual NodeId parent_of(NodeId directory) = 0;
  virtual std::string read_link(NodeId id) = 0;
  virtual std::string path_of(NodeId id) = 0;
  // From the target, whether or not anything has that name.
  std::string path_in(NodeId directory, std::string_view name);

  virtual NodeInfo make(NodeId directory, std::string_view name, const NewNode& what) = 0;
  virtual void link(NodeId id, NodeId directory, std::string_view name) = 0;
  // Of a directory, only an empty one.
  virtual void remove(NodeId directory, std::string_view name, const NodeInfo& node) = 0;
  // Leaves out extended attributes if the target has none.
  virtual void set_attributes(NodeId id, const AttributeChange& change) = 0;

  virtual NewFile create(NodeId directory, std::string_view name, const NewNode& what) = 0;
  // Opens a file and empties it.
  virtual NewFile rewrite(NodeId id) = 0;
  virtual void write(const NewFile& file, uint64_t offset, std::string_view bytes) = 0;
  virtual void resize(const NewFile& file, uint64_t size) = 0;
  virtual void fill_from(const NewFile& file, SourceFile source) = 0;
};

class WorkspaceSink final : public Sink {
 public:
  explicit WorkspaceSink(Workspace& workspace) : workspace_(workspace) {}

  std::optional<NodeInfo> lookup(NodeId directory, std::string_view name) override;
  NodeInfo stat(NodeId id) override { return workspace_.stat(id); }
  NodeId parent_of(NodeId directory) override { return workspace_.parent_of(directory); }
  std::string read_link(NodeId id) override { return workspace_.read_link(id); }
  std::string path_of(NodeId id) override { return workspace_.path_of(id); }

  NodeInfo make(NodeId directory, std::string_view name, const NewNode& what) override;
  void link(NodeId id, NodeId directory, std::string_view name) override;
  void remove(NodeId directory, std::string_view name, const NodeInfo& node) override;
  void set_attributes(NodeId id, const AttributeChange& change) override;

  NewFile create(NodeId directory, std::string_view name, const NewNode& what) override;
  NewFile rewrite(NodeId id) override;
  void write(const NewFile& file, uint64_t offset, std::string_view bytes) override;
  void resize(const NewFile& file, uint64_t size) override;
  void fill_from(const NewFile& file, SourceFile source) override;

 private:
  Workspace& workspace_;
};

}  // namespace canny
