// The interface through which `canny extract` and `canny cp` add entries. WorkspaceSink passes the calls to a
// transaction's Workspace, and DryRunSink only records them. So a stager that writes to an EntrySink supports
// --dry-run without further code.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "txn/tree/workspace.hpp"

namespace canny {

// A regular file that is open for writing. Destroying this object closes the file, which lets it ship.
struct NewFile {
  InodeId id = no_inode;
  std::optional<OpenFile> open;  // This is empty in a dry run.
};

// Each function means the same as the function of that name in Workspace or OpenFile. Only one thread may use
// a sink.
class EntrySink : Immovable {
 public:
  virtual ~EntrySink() = default;

  virtual std::optional<InodeInfo> lookup(InodeId directory, std::string_view name) = 0;
  virtual InodeInfo stat(InodeId id) = 0;
  virtual InodeId parent_of(InodeId directory) = 0;
  virtual std::string read_link(InodeId id) = 0;
  virtual std::string path_of(InodeId id) = 0;
  // Returns the path of the name relative to the target, whether or not the name exists.
  std::string path_in(InodeId directory, std::string_view name);

  virtual InodeInfo make(InodeId directory, std::string_view name, const NewInode& what) = 0;
  virtual void link(InodeId id, InodeId directory, std::string_view name) = 0;
  // Removes the name, which refers to `inode`. A directory must be empty.
  virtual void remove(InodeId directory, std::string_view name, const InodeInfo& inode) = 0;
  // Leaves out the extended attributes if the target does not support them.
  virtual void set_attributes(InodeId id, const AttributeChange& change) = 0;

  virtual NewFile create(InodeId directory, std::string_view name, const NewInode& what) = 0;
  // Opens an existing file for writing, and truncates it to zero bytes.
  virtual NewFile rewrite(InodeId id) = 0;
  virtual void write(const NewFile& file, uint64_t offset, std::string_view bytes) = 0;
  virtual void resize(const NewFile& file, uint64_t size) = 0;
  virtual void fill_from(const NewFile& file, SourceFile source) = 0;
};

// Says what becomes of extended attributes. S3 cannot hold them.
enum class XattrPolicy { keep_if_supported, drop_and_warn };

// Passes each call to the Workspace of a transaction.
class WorkspaceSink : public EntrySink {
 public:
  explicit WorkspaceSink(Workspace& workspace, XattrPolicy xattrs = XattrPolicy::keep_if_supported)
      : workspace_(workspace), xattrs_(xattrs) {}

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
  const XattrPolicy xattrs_;
  bool has_warned_of_xattrs_ = false;
};

}  // namespace canny
