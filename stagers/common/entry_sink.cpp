#include "stagers/common/entry_sink.hpp"

#include <cerrno>
#include <utility>

#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {

std::string EntrySink::path_in(InodeId directory, std::string_view name) {
  return (directory == root_inode ? "" : path_of(directory) + '/').append(name);
}

std::optional<InodeInfo> WorkspaceSink::lookup(InodeId directory, std::string_view name) {
  return workspace_.lookup(directory, name);
}

InodeInfo WorkspaceSink::make(InodeId directory, std::string_view name, const NewInode& what) {
  return workspace_.make(directory, name, what);
}

void WorkspaceSink::link(InodeId id, InodeId directory, std::string_view name) {
  workspace_.link(id, directory, name);
}

void WorkspaceSink::remove(InodeId directory, std::string_view name, const InodeInfo& inode) {
  if (inode.attributes.is_directory()) {
    workspace_.remove_directory(directory, name);
  } else {
    workspace_.unlink(directory, name);
  }
}

void WorkspaceSink::set_attributes(InodeId id, const AttributeChange& change) {
  if (xattrs_ == XattrPolicy::keep_if_supported || change.xattrs.empty()) {
    try {
      workspace_.set_attributes(id, change);
      return;
    } catch (const IoError& error) {
      if (error.code() != ENOTSUP || change.xattrs.empty()) throw;
    }
  } else if (!std::exchange(has_warned_of_xattrs_, true)) {
    log::warning("S3 cannot hold extended attributes, so those of {} and of any other entry are left out",
                 id == root_inode ? "the top directory" : escape(path_of(id)));
  }
  AttributeChange plain = change;
  plain.xattrs.clear();
  workspace_.set_attributes(id, plain);
}

NewFile WorkspaceSink::create(InodeId directory, std::string_view name, const NewInode& what) {
  OpenFile file = workspace_.create(directory, name, what, Access::write);
  const InodeId id = file.id();
  return {id, std::move(file)};
}

NewFile WorkspaceSink::rewrite(InodeId id) {
  OpenFile file = workspace_.open(id, Access::write);
  workspace_.resize(id, 0);
  return {id, std::move(file)};
}

void WorkspaceSink::write(const NewFile& file, uint64_t offset, std::string_view bytes) {
  file.open.value().write(offset, bytes);
}

void WorkspaceSink::resize(const NewFile& file, uint64_t size) { workspace_.resize(file.id, size); }

void WorkspaceSink::fill_from(const NewFile& file, SourceFile source) {
  file.open.value().fill_from(std::move(source));
}

}  // namespace canny
