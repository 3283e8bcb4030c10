// The requests that look up, list, add and remove names.
#include <cerrno>
#include <cstdio>

#include "stagers/view/server.hpp"
#include "txn/base/error.hpp"

namespace canny::view {
namespace {

void look_up(fuse_req_t request, fuse_ino_t parent, const char* name) {
  answer(request, [&](Server& server) {
    if (const auto found = server.workspace.lookup(parent, name)) return server.reply_entry(request, *found);
    const fuse_entry_param miss{.entry_timeout =
                                    server.workspace.would_be_direct(parent, name) ? 0 : for_ever};
    fuse_reply_entry(request, &miss);
  });
}

void forget(fuse_req_t request, fuse_ino_t inode, uint64_t count) {
  Server::of(request).workspace.unpin(inode, count);
  fuse_reply_none(request);
}

void make(fuse_req_t request, fuse_ino_t parent, const char* name, const NewInode& what) {
  answer(request,
         [&](Server& server) { server.reply_entry(request, server.workspace.make(parent, name, what)); });
}

void make_directory(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode) {
  make(request, parent, name, new_inode_for(request, S_IFDIR | mode));
}

void make_special(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode, dev_t device) {
  NewInode what = new_inode_for(request, mode);
  what.device = device;
  make(request, parent, name, what);
}

void make_symlink(fuse_req_t request, const char* text, fuse_ino_t parent, const char* name) {
  NewInode what = new_inode_for(request, S_IFLNK);
  what.link_text = text;
  make(request, parent, name, what);
}

void link(fuse_req_t request, fuse_ino_t inode, fuse_ino_t parent, const char* name) {
  answer(request,
         [&](Server& server) { server.reply_entry(request, server.workspace.link(inode, parent, name)); });
}

void unlink(fuse_req_t request, fuse_ino_t parent, const char* name) {
  answer(request, [&](Server& server) {
    server.workspace.unlink(parent, name);
    fuse_reply_err(request, 0);
  });
}

void remove_directory(fuse_req_t request, fuse_ino_t parent, const char* name) {
  answer(request, [&](Server& server) {
    server.workspace.remove_directory(parent, name);
    fuse_reply_err(request, 0);
  });
}

void rename(fuse_req_t request, fuse_ino_t parent, const char* name, fuse_ino_t new_parent,
            const char* new_name, unsigned flags) {
  answer(request, [&](Server& server) {
    if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE)
      throw IoError(EINVAL, "rename", name);
    const RenameMode mode = flags == 0                  ? RenameMode::replace
                            : flags == RENAME_NOREPLACE ? RenameMode::no_replace
                                                        : RenameMode::exchange;
    Workspace& workspace = server.workspace;
    workspace.rename(parent, name, new_parent, new_name, mode);
    const auto moved = server.events.file_finished ? workspace.lookup(new_parent, new_name) : std::nullopt;
    if (moved && moved->attributes.is_file()) {
      server.events.file_finished(
          (new_parent == root_inode ? "" : workspace.path_of(new_parent) + "/") + new_name, 0);
    }
    fuse_reply_err(request, 0);
  });
}

void open_directory(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* info) {
  answer(request, [&](Server& server) {
    info->fh = server.directories.add({});
    if (fuse_reply_open(request, info) != 0) server.directories.take(info->fh);
  });
}

void release_directory(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* info) {
  if ((info->flags & PageCache::marker_flags) == PageCache::marker_flags)
    Server::of(request).page_cache->note_marker();
  Server::of(request).directories.take(info->fh);
  fuse_reply_err(request, 0);
}

std::vector<NamedInode> listing_of(Workspace& workspace, InodeId directory) {
  std::vector<NamedInode> entries = workspace.list(directory);
  entries.insert(entries.begin(),
                 {{".", workspace.stat(directory)}, {"..", workspace.stat(workspace.parent_of(directory))}});
  return entries;
}

enum class Listing { names, with_attributes };

template <Listing listing>
void read_directory(fuse_req_t request, fuse_ino_t directory, size_t size, off_t offset,
                    fuse_file_info* info) {
  answer(request, [&](Server& server) {
    std::vector<NamedInode>& entries = Handles<DirectoryHandle>::of(info).entries;
    if (offset == 0 || entries.empty()) entries = listing_of(server.workspace, directory);
    std::string reply(size, '\0');
    size_t filled = 0;
    for (auto next = static_cast<size_t>(offset); next < entries.size(); ++next) {
      const char* name = entries[next].name.c_str();
      if (fuse_add_direntry_plus(request, nullptr, 0, name, nullptr, 0) > size - filled) break;
      // The kernel caches what it is told here, so it must be told what is true now.
      const bool is_dot = next < 2;
      const auto inode =
          is_dot ? entries[next].inode : server.workspace.lookup(directory, entries[next].name);
      if (!inode) continue;
      fuse_entry_param entry{};
      entry.attr.st_ino = inode->attributes.inode_number;
      entry.attr.st_mode = inode->attributes.mode;
      if (listing == Listing::with_attributes && !is_dot) entry = server.entry_for(*inode);
      const auto after = static_cast<off_t>(next + 1);
      filled += listing == Listing::names
                    ? fuse_add_direntry(request, &reply[filled], size - filled, name, &entry.attr, after)
                    : fuse_add_direntry_plus(request, &reply[filled], size - filled, name, &entry, after);
    }
    fuse_reply_buf(request, reply.data(), filled);
  });
}

}  // namespace

void add_name_operations(fuse_lowlevel_ops& operations) {
  operations.lookup = look_up;
  operations.forget = forget;
  operations.mkdir = make_directory;
  operations.mknod = make_special;
  operations.symlink = make_symlink;
  operations.link = link;
  operations.unlink = unlink;
  operations.rmdir = remove_directory;
  operations.rename = rename;
  operations.opendir = open_directory;
  operations.releasedir = release_directory;
  operations.readdir = read_directory<Listing::names>;
  operations.readdirplus = read_directory<Listing::with_attributes>;
}

}  // namespace canny::view
