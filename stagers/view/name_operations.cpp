// The handlers for FUSE requests that look up, list, add and remove names.
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "stagers/view/server.hpp"
#include "txn/base/error.hpp"

namespace canny::view {
namespace {

void lookup(fuse_req_t request, fuse_ino_t parent, const char* name) {
  handle_request(request, [&](Server& server) {
    if (const auto found = server.workspace.lookup(parent, name, Workspace::Pin::yes)) {
      server.reply_entry(request, server.pinned_entry_for(*found));
      return;
    }
    // The kernel may cache that the name is missing, unless a direct file could appear under it at any time.
    const fuse_entry_param miss{
        .entry_timeout = server.workspace.would_be_direct(parent, name) ? 0 : unlimited_cache_timeout};
    fuse_reply_entry(request, &miss);
  });
}

void forget(fuse_req_t request, fuse_ino_t inode, uint64_t count) {
  Server::of(request).workspace.forget(inode, count);
  fuse_reply_none(request);
}

void make(fuse_req_t request, fuse_ino_t parent, const char* name, const NewInode& what) {
  handle_request(request, [&](Server& server) {
    server.reply_entry(request, server.entry_for(server.workspace.make(parent, name, what)));
  });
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
  handle_request(request, [&](Server& server) {
    server.unmapped_ids.require_may_link(inode);
    server.reply_entry(request, server.entry_for(server.workspace.link(inode, parent, name)));
  });
}

void unlink(fuse_req_t request, fuse_ino_t parent, const char* name) {
  handle_request(request, [&](Server& server) {
    server.workspace.unlink(parent, name);
    fuse_reply_err(request, 0);
  });
}

void remove_directory(fuse_req_t request, fuse_ino_t parent, const char* name) {
  handle_request(request, [&](Server& server) {
    server.workspace.remove_directory(parent, name);
    fuse_reply_err(request, 0);
  });
}

RenameMode rename_mode_of(unsigned flags, const char* name) {
  switch (flags) {
    case 0: return RenameMode::replace;
    case RENAME_NOREPLACE: return RenameMode::no_replace;
    case RENAME_EXCHANGE: return RenameMode::exchange;
    default: throw IoError(EINVAL, "rename", name);
  }
}

void rename(fuse_req_t request, fuse_ino_t parent, const char* name, fuse_ino_t new_parent,
            const char* new_name, unsigned flags) {
  handle_request(request, [&](Server& server) {
    Workspace& workspace = server.workspace;
    if (parent != new_parent && server.unmapped_ids.are_possible()) {
      // Moving a directory changes its entry "..".
      const auto source = workspace.lookup(parent, name);
      if (source && source->attributes.is_directory()) server.unmapped_ids.require_access(source->id, W_OK);
    }
    workspace.rename(parent, name, new_parent, new_name, rename_mode_of(flags, name));
    const auto moved = server.events.file_finished ? workspace.lookup(new_parent, new_name) : std::nullopt;
    if (moved && moved->attributes.is_file()) {
      server.events.file_finished(
          (new_parent == root_inode ? "" : workspace.path_of(new_parent) + "/") + new_name, 0);
    }
    fuse_reply_err(request, 0);
  });
}

void open_directory(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* info) {
  handle_request(request, [&](Server& server) {
    info->fh = server.directories.add({});
    if (fuse_reply_open(request, info) != 0) server.directories.take(info->fh);
  });
}

void release_directory(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* info) {
  if (PageCache::is_own_open(info->flags)) Server::of(request).page_cache->note_barrier();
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
  handle_request(request, [&](Server& server) {
    std::vector<NamedInode>& entries = HandleTable<DirectoryHandle>::of(info).entries;
    if (offset == 0 || entries.empty()) entries = listing_of(server.workspace, directory);
    std::string reply(size, '\0');
    size_t filled = 0;
    for (auto next = static_cast<size_t>(offset); next < entries.size(); ++next) {
      const char* name = entries[next].name.c_str();
      if (fuse_add_direntry_plus(request, nullptr, 0, name, nullptr, 0) > size - filled) break;
      // The kernel caches the attributes in this reply. The listing may be out of date, so each name is
      // looked up again.
      const bool is_dot = next < 2;
      const auto pin = listing == Listing::with_attributes ? Workspace::Pin::yes : Workspace::Pin::no;
      const auto inode =
          is_dot ? entries[next].inode : server.workspace.lookup(directory, entries[next].name, pin);
      if (!inode) continue;
      fuse_entry_param entry{};
      entry.attr.st_ino = inode->attributes.inode_number;
      entry.attr.st_mode = inode->attributes.mode;
      if (listing == Listing::with_attributes && !is_dot) entry = server.pinned_entry_for(*inode);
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
  operations.lookup = lookup;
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
