#include "stagers/view/view.hpp"

#include <cerrno>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "stagers/view/server.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

void negotiate(void* server, fuse_conn_info* connection) {
  // Linux 5.10 has version 7.32 of the protocol.
  static_cast<view::Server*>(server)->can_discard_reply = connection->proto_minor >= 32;
  // The umask does not apply in a directory with a default ACL. FUSE_CAP_DONT_MASK makes the kernel pass the
  // umask on instead of applying it.
  constexpr unsigned wanted = FUSE_CAP_WRITEBACK_CACHE | FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK;
  constexpr unsigned unwanted =
      FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_SPLICE_READ;
  connection->want = (connection->want | (wanted & connection->capable)) & ~unwanted;
  connection->max_write = tuning::fuse_max_write;
  connection->max_background = tuning::fuse_max_background;
  connection->congestion_threshold = tuning::fuse_congestion_threshold;
}

fuse_lowlevel_ops operations_for(const Workspace& workspace) {
  fuse_lowlevel_ops operations{.init = negotiate};
  view::add_name_operations(operations);
  view::add_attribute_operations(operations);
  view::add_file_operations(operations);
  if (workspace.has_direct_files()) view::add_lock_operations(operations);
  return operations;
}

}  // namespace

// The implementation of View. It keeps the libfuse headers out of view.hpp.
class View::Session : Immovable {
 public:
  Session(Workspace& workspace, Descriptor device, const Path& root, ViewEvents events,
          const NamespaceIds& ids)
      : server_(workspace, std::move(events), ids) {
    connection_.emplace(operations_for(workspace), &server_, std::move(device), server_.events.lost);
    server_.session = connection_->session();
    // The connection must start first. The threads of PageCache open the view, so they could never be joined
    // if nothing served it.
    connection_->start();
    // The first stat of the root gives the kernel its substitute attributes. So it must not be the job's, and
    // must not overlap with another.
    if (struct stat status{}; server_.unmapped_ids.are_possible()) ::stat(root.c_str(), &status);
    server_.page_cache.emplace(*connection_, root);
  }
  ~Session() { stop(); }

  void stop() {
    server_.is_stopping = true;
    server_.page_cache->stop();
    connection_.reset();
    server_.files.clear();
  }

  void invalidate(InodeId id, const std::string& name) const {
    if (name.empty()) {
      fuse_lowlevel_notify_inval_inode(server_.session, id, 0, 0);
    } else {
      fuse_lowlevel_notify_inval_entry(server_.session, id, name.c_str(), name.size());
    }
  }

  [[nodiscard]] bool has_requests_in_progress() const { return connection_->has_requests_in_progress(); }

  void flush() {
    Workspace& workspace = server_.workspace;
    if (const std::vector<InodeId> files = workspace.files_being_written(); !files.empty())
      server_.page_cache->write_back(files);
    MutexLock lock(server_.mutex);
    const std::map<InodeId, int> lost_writes = server_.lost_writes;
    lock.unlock();
    for (const auto& [id, error] : lost_writes) {
      if (!workspace.pin(id)) continue;
      const ScopeExit unpinned([&, inode = id] { workspace.unpin(inode, 1); });
      // A lost write does not matter if the job has since deleted the file.
      if (workspace.stat(id).attributes.links > 0)
        throw IoError(error, "keep all that the job wrote to", workspace.path_of(id));
    }
  }

 private:
  view::Server server_;
  std::optional<view::Connection> connection_;
};

View::View(Workspace& workspace, Descriptor device, const Path& root, ViewEvents events,
           const NamespaceIds& ids)
    : session_(std::make_unique<Session>(workspace, std::move(device), root, std::move(events), ids)) {}

View::~View() = default;

void View::flush() { session_->flush(); }

void View::invalidate(InodeId directory, const std::string& name) { session_->invalidate(directory, name); }

bool View::has_requests_in_progress() const { return session_->has_requests_in_progress(); }
void View::stop() { session_->stop(); }

}  // namespace canny
