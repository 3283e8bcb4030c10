// A dry run: takes changes as a workspace would, and only reads the target.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "stagers/common/sink.hpp"
#include "txn/api/report.hpp"

namespace canny {

class Preview final : public Sink {
 public:
  // Throws if no transaction could write there.
  explicit Preview(Path target);

  // The names that would be added or replaced, by path.
  [[nodiscard]] std::vector<Output> outputs();

  std::optional<InodeInfo> lookup(InodeId directory, std::string_view name) override;
  InodeInfo stat(InodeId id) override { return inode(id).info; }
  InodeId parent_of(InodeId directory) override { return inode(directory).parent; }
  std::string read_link(InodeId id) override { return inode(id).link_text; }
  std::string path_of(InodeId id) override;

  InodeInfo make(InodeId directory, std::string_view name, const NewInode& what) override;
  void link(InodeId id, InodeId directory, std::string_view name) override;
  void remove(InodeId directory, std::string_view name, const InodeInfo& removed) override;
  void set_attributes(InodeId id, const AttributeChange& change) override;

  NewFile create(InodeId directory, std::string_view name, const NewInode& what) override;
  NewFile rewrite(InodeId id) override { return {id, std::nullopt}; }
  void write(const NewFile& file, uint64_t offset, std::string_view bytes) override;
  void resize(const NewFile& file, uint64_t size) override { inode(file.id).info.attributes.size = size; }
  void fill_from(const NewFile& file, SourceFile source) override;

 private:
  struct Name {
    InodeId id = no_inode;
    bool existed = false;
    bool is_changed = false;
  };
  struct Inode {
    InodeInfo info;
    InodeId parent = no_inode;
    std::string name;
    std::string link_text;
    bool is_writable = true;
    std::map<std::string, Name, std::less<>> names;  // those looked up so far
  };

  Inode& inode(InodeId id) { return inodes_.at(id); }
  InodeId add(Inode added);
  InodeId load(InodeId directory, std::string_view name);
  Name& entry(InodeId directory, std::string_view name);
  void rebind(InodeId directory, std::string_view name, InodeId id);
  bool is_empty(InodeId directory);

  Path target_;
  std::map<InodeId, Inode> inodes_;
};

}  // namespace canny
