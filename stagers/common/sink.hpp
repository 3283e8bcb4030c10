// Where `extract` and `cp` put entries: a transaction's workspace, or a preview of one.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "txn/tree/workspace.hpp"

namespace canny {

// A regular file being filled. It ships when this is destroyed.
struct NewFile {
  InodeId id = no_inode;
  std::optional<OpenFile> open;  // none in a preview
};

// The calls mean what they do in Workspace. For one thread.
class Sink : Immovable {
 public:
  virtual ~Sink() = default;

  virtual std::optional<InodeInfo> lookup(InodeId directory, std::string_view name) = 0;
  virtual InodeInfo stat(InodeId id) = 0;
  virtual InodeId parent_of(InodeId directory) = 0;
  virtual std::string read_link(InodeId id) = 0;
  virtual std::string path_of(InodeId id) = 0;
  // From the target, whether or not anything has that name.
  std::string path_in(InodeId directory, std::string_view name);

  virtual InodeInfo make(InodeId directory, std::string_view name, const NewInode& what) = 0;
  virtual void link(InodeId id, InodeId directory, std::string_view name) = 0;
  // Of a directory, only an empty one.
  virtual void remove(InodeId directory, std::string_view name, const InodeInfo& inode) = 0;
  // Leaves out extended attributes if the target has none.
  virtual void set_attributes(InodeId id, const AttributeChange& change) = 0;

  virtual NewFile create(InodeId directory, std::string_view name, const NewInode& what) = 0;
  // Opens a file and empties it.
  virtual NewFile rewrite(InodeId id) = 0;
  virtual void write(const NewFile& file, uint64_t offset, std::string_view bytes) = 0;
  virtual void resize(const NewFile& file, uint64_t size) = 0;
  virtual void fill_from(const NewFile& file, SourceFile source) = 0;
};

class WorkspaceSink final : public Sink {
 public:
  explicit WorkspaceSink(Workspace& workspace) : workspace_(workspace) {}

  std::optional<InodeInfo> lookup(InodeId directory, std::string_view name) override;
  InodeInfo stat(InodeId id) override { return workspace_.stat(id); }
  InodeId parent_of(InodeId directory) override { return workspace_.parent_of(directory); }
  std::string read_link(InodeId id) override { return workspace_.read_link(id); }
  std::string path_of(InodeId id) override { return workspace_.path_of(id); }

  InodeInfo make(InodeId directory, std::string_view name, const NewInode& what) override;
  void link(InodeId id, InodeId directory, std::string_view name) override;
  void remove(InodeId directory, std::string_view name, const InodeInfo& inode) override;
  void set_attributes(InodeId id, const AttributeChange& change) override;

  NewFile create(InodeId directory, std::string_view name, const NewInode& what) override;
  NewFile rewrite(InodeId id) override;
  void write(const NewFile& file, uint64_t offset, std::string_view bytes) override;
  void resize(const NewFile& file, uint64_t size) override;
  void fill_from(const NewFile& file, SourceFile source) override;

 private:
  Workspace& workspace_;
};

}  // namespace canny
