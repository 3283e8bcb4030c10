// The sink for --dry-run. It accepts changes as a Workspace would, but records them only in memory. It reads
// the target and never writes to it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "stagers/common/entry_sink.hpp"
#include "txn/api/report.hpp"

namespace canny {

class DryRunSink final : public EntrySink {
 public:
  // Throws IoError if no transaction could write in the target. A target in S3 looks empty, as it does to a
  // transaction.
  explicit DryRunSink(Path target);

  // Returns the entries that a real run would add or replace, sorted by path.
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
  struct Dentry {
    InodeId id = no_inode;  // The value no_inode means that the name is free.
    bool existed = false;   // The name exists on the target.
    bool is_changed = false;
  };
  struct Inode {
    InodeInfo info;
    InodeId parent = no_inode;
    std::string name;
    std::string link_text;
    bool is_writable = true;
    std::map<std::string, Dentry, std::less<>> names;  // Holds only the names that have been looked up.
  };

  Inode& inode(InodeId id) { return inodes_.at(id); }
  InodeId add(Inode added);
  // Reads an entry from the target. Returns no_inode if the entry does not exist.
  InodeId load(InodeId directory, std::string_view name);
  // Returns the state of a name, and loads it from the target on first use.
  Dentry& find_dentry(InodeId directory, std::string_view name);
  // Makes the name refer to the inode, or removes the name if `id` is no_inode.
  void set_dentry(InodeId directory, std::string_view name, InodeId id);
  bool is_empty(InodeId directory);

  Path target_;
  std::map<InodeId, Inode> inodes_;
};

}  // namespace canny
