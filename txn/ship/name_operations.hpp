// The shipper's steps that create, rename or remove a name on the target.
//
// A call that reports a failure may still have taken effect. Each step therefore records its intent in the
// inode before it makes the call, so that the tree always knows every location where a staged copy may be.
#pragma once

#include <optional>
#include <string>

#include "txn/ship/file_creator.hpp"
#include "txn/ship/manifest_writer.hpp"
#include "txn/ship/scheduler.hpp"
#include "txn/ship/staging_journal.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {

class NameOperations : Immovable {
 public:
  // `journal` is null unless the transaction is resumed. An earlier process may then have got further than
  // the journal says, so each step allows for that.
  NameOperations(TreeContext& context, Scheduler& scheduler, ManifestWriter& manifest_writer,
                 StagingJournal* journal)
      : context_(context),
        scheduler_(scheduler),
        manifest_writer_(manifest_writer),
        journal_(journal),
        file_creator_(context.target.root(), manifest_writer.transaction()) {}

  // Creates the inode's staged copy. A regular file is returned open for writing.
  std::optional<File> create(TreeLock& lock, Inode& inode, const StagedLocation& location)
      REQUIRES(tree_mutex);
  // If the target refuses the rename with EXDEV, as across a quota boundary, a file is copied instead. For a
  // directory, the error is thrown.
  void rename(TreeLock& lock, Inode& inode, const StagedLocation& destination) REQUIRES(tree_mutex);
  void remove(TreeLock& lock, Inode& inode) REQUIRES(tree_mutex);
  // Creates the inode, which is a directory without a name, under a umask of 0777. Returns the permissions
  // that the directory got. The shipper removes the directory later.
  uint32_t probe_umask(TreeLock& lock, Inode& inode, const StagedLocation& location) REQUIRES(tree_mutex);

  // These three only update the tree, with what the audit has found on the target.
  // The inode's staged copy is not at its location.
  void forget_location(Inode& inode) REQUIRES(tree_mutex);
  // The inode's pending rename has not happened.
  void forget_pending_rename(Inode& inode) REQUIRES(tree_mutex);
  // The inode's pending rename has happened.
  void assume_renamed(Inode& inode) REQUIRES(tree_mutex);

 private:
  static void reserve(Inode& inode, StagedLocation location) REQUIRES(tree_mutex);
  void vacate(Inode& inode, const StagedLocation& location) REQUIRES(tree_mutex);
  void mark_for_sync(Inode& directory) REQUIRES(tree_mutex);
  void write_journal(const Inode& inode) REQUIRES(tree_mutex);
  void sync_if_journaled(const Directory& directory) const;
  bool rename_or_copy(const Directory& from, const std::string& name, const Directory& to,
                      const std::string& new_name, bool is_directory, uint64_t min_size) const;

  TreeContext& context_;
  Scheduler& scheduler_;
  ManifestWriter& manifest_writer_;
  StagingJournal* const journal_;
  FileCreator file_creator_;
};

}  // namespace canny
